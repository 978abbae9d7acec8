package livelist;

import static java.nio.charset.StandardCharsets.UTF_8;
import static livelist.Route.LOG;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.protobuf.ByteString;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import livelist.v1.AddressDelta;
import livelist.v1.Endpoint;
import livelist.v1.WatchGroupRequest;
import livelist.v1.WatchGroupResponse;

/** An app's list, as messages build it and as a file keeps it. It is never changed. */
final class AddressList {
  private static final Comparator<String> BY_BYTES =
      Comparator.comparing(
          ByteString::copyFromUtf8, ByteString.unsignedLexicographicalComparator());
  static final AddressList EMPTY = new AddressList("", 0, new TreeMap<>(BY_BYTES));

  final String epoch;
  final long revision;
  final NavigableMap<String, Integer> weights;

  private AddressList(String epoch, long revision, NavigableMap<String, Integer> weights) {
    this.epoch = epoch;
    this.revision = revision;
    this.weights = weights;
  }

  private AddressList edited(
      long at, List<String> removed, List<String> added, List<Endpoint> endpoints) {
    NavigableMap<String, Integer> next = new TreeMap<>(weights);
    removed.forEach(next::remove);
    added.forEach(address -> next.put(address, 100));
    endpoints.forEach(one -> next.put(one.getAddress(), one.getWeight()));
    return new AddressList(epoch, at, next);
  }

  AddressList after(WatchGroupResponse message) {
    AddressList next = this;
    for (livelist.v1.AddressList whole : message.getAppsList()) {
      next =
          EMPTY.edited(
              whole.getRevision(),
              Collections.emptyList(),
              whole.getAddressesList(),
              whole.getEndpointsList());
    }
    for (AddressDelta delta : message.getDeltasList()) {
      next =
          next.edited(
              delta.getRevision(),
              delta.getRemovedList(),
              delta.getAddedList(),
              delta.getEndpointsList());
    }
    return new AddressList(
        message.getEpoch().isEmpty() ? epoch : message.getEpoch(), next.revision, next.weights);
  }

  /** A file names its query, so that no other picker takes the list for its own. */
  private static JsonObject query(WatchGroupRequest watch) {
    JsonObject query = new JsonObject();
    query.addProperty("group", watch.getGroup());
    query.addProperty("appname", watch.getAppname());
    query.add("selector", new Gson().toJsonTree(new TreeMap<>(watch.getSelectorMap())));
    query.add("prefer", new Gson().toJsonTree(new TreeMap<>(watch.getPreferMap())));
    return query;
  }

  /** Returns null if the file has no list to use. */
  static AddressList load(Path file, WatchGroupRequest watch) {
    try {
      JsonObject saved =
          JsonParser.parseString(new String(Files.readAllBytes(file), UTF_8)).getAsJsonObject();
      if (!query(watch).equals(saved.get("query"))) {
        throw new IOException("it is another query's");
      }
      NavigableMap<String, Integer> weights = new TreeMap<>(BY_BYTES);
      JsonObject list = saved.getAsJsonObject("lists").getAsJsonObject(watch.getAppname());
      if (list != null) {
        list.entrySet().forEach(one -> weights.put(one.getKey(), one.getValue().getAsInt()));
      }
      if (weights.containsKey("")
          || weights.values().stream().anyMatch(weight -> weight < 1 || weight > 10_000)) {
        throw new IOException("an address or a weight is wrong");
      }
      return new AddressList(
          saved.get("epoch").getAsString(), saved.get("revision").getAsLong(), weights);
    } catch (NoSuchFileException error) {
      return null;
    } catch (IOException | RuntimeException error) {
      LOG.warning("ignoring the last-known list in " + file + ": " + error);
      return null;
    }
  }

  void save(Path file, WatchGroupRequest watch) {
    JsonObject saved = new JsonObject();
    saved.add("query", query(watch));
    saved.addProperty("epoch", epoch);
    saved.addProperty("revision", Long.toString(revision));
    saved.add(
        "lists",
        new Gson().toJsonTree(Collections.singletonMap(watch.getAppname(), weights), Map.class));
    try {
      Path draft = Files.createTempFile(file.toAbsolutePath().getParent(), ".livelist", "");
      try {
        Files.move(
            Files.write(draft, saved.toString().getBytes(UTF_8)),
            file,
            StandardCopyOption.ATOMIC_MOVE);
      } finally {
        Files.deleteIfExists(draft);
      }
    } catch (IOException error) {
      LOG.warning("cannot save the last-known list in " + file + ": " + error);
    }
  }
}
