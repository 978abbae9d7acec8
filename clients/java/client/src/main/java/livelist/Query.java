package livelist;

import java.nio.file.Path;
import java.util.List;
import java.util.function.Consumer;
import livelist.v1.WatchGroupRequest;

/** What to pick from, and how. */
public final class Query {
  final WatchGroupRequest.Builder request = WatchGroupRequest.newBuilder();
  Path lastKnown;
  boolean leastBusy;
  int maxPicks = Integer.MAX_VALUE;
  Consumer<List<Endpoint>> onChange;

  private Query() {}

  /** The executors of one app. */
  public static Query app(String app) {
    Query query = new Query();
    query.request.setAppname(Arguments.app(app)).setDeltas(true).setPulses(true).setDetails(true);
    return query;
  }

  /** Keeps only the instances that have this label. */
  public Query select(String name, String value) {
    checkNew(name, request.containsSelector(name));
    request.putSelector(name, value);
    return this;
  }

  /** Does the same for as long as there are any. */
  public Query prefer(String name, String value) {
    checkNew(name, request.containsPrefer(name));
    request.putPrefer(name, value);
    return this;
  }

  /** A file that lets the picker start while the registry is down. */
  public Query lastKnown(Path file) {
    lastKnown = file;
    return this;
  }

  /**
   * A job with no key goes to the address that has the fewest picks, and not simply to the next.
   */
  public Query leastBusy() {
    leastBusy = true;
    return this;
  }

  /** The most picks that one address may have at once. At the cap, {@link Picker#run} waits. */
  public Query maxPicks(int cap) {
    maxPicks = Arguments.wholeNumber("maxPicks", cap, 1_000_000);
    return this;
  }

  /**
   * The listener is given the first list and each change, on a thread of the library's. If it is
   * slow, it gets only the newest.
   */
  public Query onChange(Consumer<List<Endpoint>> listener) {
    onChange = listener;
    return this;
  }

  private static void checkNew(String name, boolean isKnown) {
    if (isKnown) {
      throw new IllegalArgumentException("the label " + name + " is given twice");
    }
  }
}
