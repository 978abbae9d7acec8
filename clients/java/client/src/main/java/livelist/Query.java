package livelist;

import java.nio.file.Path;
import livelist.v1.WatchGroupRequest;

/** What to pick from. */
public final class Query {
  final WatchGroupRequest.Builder request = WatchGroupRequest.newBuilder();
  Path lastKnown;

  private Query() {}

  /** The executors of one app. */
  public static Query app(String app) {
    if (app.trim().isEmpty()) {
      throw new IllegalArgumentException("a picker needs an app's name");
    }
    Query query = new Query();
    query.request.setAppname(app.trim()).setDeltas(true).setPulses(true).setWeights(true);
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

  private static void checkNew(String name, boolean isKnown) {
    if (isKnown) {
      throw new IllegalArgumentException("the label " + name + " is given twice");
    }
  }
}
