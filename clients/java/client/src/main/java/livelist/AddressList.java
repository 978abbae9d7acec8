package livelist;

import static java.nio.charset.StandardCharsets.UTF_8;
import static livelist.Loop.LOG;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.protobuf.ByteString;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import livelist.v1.AddressDelta;
import livelist.v1.WatchGroupRequest;
import livelist.v1.WatchGroupResponse;

/** An app's list, as messages build it and as a file keeps it. It is never changed. */
final class AddressList {
  static final Comparator<String> BY_BYTES =
      Comparator.comparing(
          ByteString::copyFromUtf8, ByteString.unsignedLexicographicalComparator());
  private static final int EPOCH_BYTES = 64;
  static final AddressList EMPTY = new AddressList("", 0, new TreeMap<>(BY_BYTES));

  final String epoch;
  final long revision;
  final NavigableMap<String, Endpoint> endpoints;

  private AddressList(String epoch, long revision, NavigableMap<String, Endpoint> endpoints) {
    this.epoch = epoch;
    this.revision = revision;
    this.endpoints = endpoints;
  }

  static AddressList of(String epoch, long revision, Iterable<Endpoint> endpoints) {
    NavigableMap<String, Endpoint> byAddress = new TreeMap<>(BY_BYTES);
    endpoints.forEach(one -> byAddress.put(one.address(), one));
    return new AddressList(epoch, revision, byAddress);
  }

  private AddressList edited(
      long at, List<String> removed, List<String> added, List<livelist.v1.Endpoint> details) {
    NavigableMap<String, Endpoint> next = new TreeMap<>(endpoints);
    removed.forEach(next::remove);
    added.forEach(address -> next.put(address, Endpoint.of(address)));
    for (livelist.v1.Endpoint one : details) {
      next.put(
          one.getAddress(), new Endpoint(one.getAddress(), one.getWeight(), one.getLabelsMap()));
    }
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
        message.getEpoch().isEmpty() ? epoch : message.getEpoch(), next.revision, next.endpoints);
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

  private static JsonObject part(JsonObject whole, String name) {
    return whole.has(name) ? whole.getAsJsonObject(name) : new JsonObject();
  }

  /** Returns null if the file has no list to use. */
  static AddressList load(Path file, WatchGroupRequest watch) {
    try {
      JsonObject saved =
          JsonParser.parseString(new String(Files.readAllBytes(file), UTF_8)).getAsJsonObject();
      if (!query(watch).equals(saved.get("query"))) {
        throw new IOException("it is another query's");
      }
      JsonObject labels = part(part(saved, "labels"), watch.getAppname());
      List<Endpoint> endpoints = new ArrayList<>();
      for (Map.Entry<String, JsonElement> one :
          part(saved.getAsJsonObject("lists"), watch.getAppname()).entrySet()) {
        Map<String, String> own = new TreeMap<>();
        part(labels, one.getKey())
            .asMap()
            .forEach((name, text) -> own.put(name, text.getAsString()));
        endpoints.add(Endpoint.of(one.getKey(), one.getValue().getAsInt(), own));
      }
      String epoch = saved.get("epoch").getAsString();
      if (epoch.getBytes(UTF_8).length > EPOCH_BYTES) {
        throw new IOException("its epoch is too long");
      }
      return of(epoch, saved.get("revision").getAsLong(), endpoints);
    } catch (NoSuchFileException error) {
      return null;
    } catch (IOException | RuntimeException error) {
      LOG.warning("ignoring the last-known list in " + file + ": " + error);
      return null;
    }
  }

  private static JsonObject ofApp(WatchGroupRequest watch, Map<String, ?> byAddress) {
    JsonObject apps = new JsonObject();
    apps.add(watch.getAppname(), new Gson().toJsonTree(byAddress));
    return apps;
  }

  void save(Path file, WatchGroupRequest watch) {
    JsonObject saved = new JsonObject();
    saved.add("query", query(watch));
    saved.addProperty("epoch", epoch);
    saved.addProperty("revision", Long.toString(revision));
    Map<String, Integer> weights = new TreeMap<>();
    Map<String, Map<String, String>> labels = new TreeMap<>();
    for (Endpoint one : endpoints.values()) {
      weights.put(one.address(), one.weight());
      if (!one.labels().isEmpty()) {
        labels.put(one.address(), new TreeMap<>(one.labels()));
      }
    }
    saved.add("lists", ofApp(watch, weights));
    saved.add("labels", ofApp(watch, labels));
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
