package livelist;

import static livelist.Stream.now;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Supplier;
import livelist.LivelistException.NoAddress;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;
import livelist.v1.FollowRequest;
import livelist.v1.WatchGroupRequest;
import livelist.v1.WatchGroupResponse;
import livelist.v1.WatchersGrpc;

/**
 * Follows one app's list, and tells the registry which addresses are in use. Any thread may use it.
 *
 * <p>A pick waits up to 10 s for the first list. It throws Unreachable, Refused or NoAddress.
 */
public final class Picker implements AutoCloseable {
  /** With no list, it looks for a healthy server this long before it takes a list that is stale. */
  private static final long STALE_AFTER = 3000;

  private static final long WAIT = 10_000;
  private static final int MOST_HELD = 1000;

  private final Route route;
  private final WatchGroupRequest watch;
  private final Path file;
  private final long started = now();
  private final long id = ThreadLocalRandom.current().nextLong() | 1;
  private final Balancer balancer = new Balancer();
  private final Map<String, Integer> picks = new HashMap<>();
  private final Thread thread;
  private AddressList list;

  /** The list to use if no healthy server answers. */
  private AddressList fallback;

  private LivelistException problem = new Unreachable("no server has answered");
  private Stream<FollowRequest, WatchGroupResponse> stream;
  private long attempt;
  private long applied;
  private long patience = Stream.FIRST_PATIENCE;
  private boolean isClosing;
  private volatile boolean isClosed;
  private volatile boolean isStale = true;

  Picker(Route route, WatchGroupRequest watch, Path file) {
    this.route = route;
    this.watch = watch;
    this.file = file;
    fallback = file == null ? null : AddressList.load(file, watch);
    thread = Stream.keepTrying(this::session, () -> !isClosed, this::lose);
  }

  /** Whether changes are not arriving, so that the list is the last one known. */
  public boolean isStale() {
    return isStale;
  }

  /** The listed addresses, each with its weight. */
  public synchronized Map<String, Integer> weights() {
    return Collections.unmodifiableMap(balancer.weights);
  }

  /** The next address in turn, by the weights. */
  public Pick pick() throws InterruptedException {
    return take(() -> Collections.singleton(balancer.inTurn())).get(0);
  }

  /** The same address for the same key and list, in every language. */
  public Pick pick(String key) throws InterruptedException {
    return take(() -> Collections.singleton(balancer.byKey(key))).get(0);
  }

  /** Every address of one revision of the list. */
  public List<Pick> broadcast() throws InterruptedException {
    return take(() -> balancer.weights.keySet());
  }

  /**
   * Waits up to 10 s for the picks to be closed, and tells the registry to stop counting this
   * picker.
   */
  @Override
  public void close() {
    try {
      synchronized (this) {
        isClosing = true;
        notifyAll();
        for (long end = now() + WAIT; !picks.isEmpty() && now() < end; ) {
          wait(Math.max(end - now(), 1));
        }
        isClosed = true;
        if (stream != null && picks.isEmpty()) {
          stream.send(FollowRequest.newBuilder().setLeaving(true).build());
        }
      }
      thread.join(1000);
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    }
    isClosed = true;
    lose(problem);
  }

  private synchronized List<Pick> take(Supplier<Collection<String>> choose)
      throws InterruptedException {
    long end = now() + WAIT;
    while (list == null && !isClosing && !(problem instanceof Refused) && now() < end) {
      long untilStale = started + STALE_AFTER - now();
      if (untilStale <= 0 && fallback != null) {
        use(fallback);
      } else {
        wait(Math.max(untilStale > 0 ? untilStale : end - now(), 1));
      }
    }
    if (isClosing) {
      throw new IllegalStateException("the picker is closed");
    } else if (list == null || problem instanceof Refused) {
      throw problem;
    } else if (list.weights.isEmpty()) {
      throw new NoAddress(watch.getAppname());
    }
    Collection<String> addresses = choose.get();
    List<Pick> taken = new ArrayList<>();
    for (String address : addresses) {
      picks.merge(address, 1, Integer::sum);
      taken.add(new Pick(this, address, taken.size(), addresses.size()));
    }
    return taken;
  }

  synchronized void release(String address) {
    if (picks.compute(address, (unused, count) -> count == 1 ? null : count - 1) == null) {
      notifyAll();
      if (!balancer.weights.containsKey(address)) {
        report();
      }
    }
  }

  private void use(AddressList next) {
    list = next;
    balancer.use(next.weights);
    notifyAll();
  }

  private void report() {
    FollowRequest.Builder report = FollowRequest.newBuilder().setApplied(applied);
    picks.keySet().stream()
        .filter(address -> !balancer.weights.containsKey(address))
        .forEach(
            address -> report.addHeldBuilder().setAppname(watch.getAppname()).setAddress(address));
    if (stream != null && report.getHeldCount() <= MOST_HELD) {
      stream.send(report.build());
    }
  }

  private synchronized void lose(LivelistException cause) {
    if (stream != null) {
      stream.close();
    }
    stream = null;
    problem = cause;
    isStale = true;
    notifyAll();
  }

  private void session() throws InterruptedException {
    Stream<FollowRequest, WatchGroupResponse> opened = null;
    try {
      opened =
          new Stream<>(route, (channel, replies) -> WatchersGrpc.newStub(channel).follow(replies));
      begin(opened, opened.localAddress(patience));
      WatchGroupResponse message = opened.expect(patience);
      long pulse = message.getPulseMillis();
      patience = Math.max(pulse, 1000);
      for (AddressList next = AddressList.EMPTY;
          !isClosed || opened == stream;
          message = opened.expect(pulse * 5 / 2)) {
        next = next.after(message);
        if (apply(message, next) && file != null) {
          next.save(file, watch);
        }
      }
    } catch (Unreachable error) {
      boolean wasCurrent = !isStale;
      lose(error);
      if (opened != null && !isClosed) {
        opened.connection.failed();
      }
      if (!wasCurrent) {
        throw error;
      }
    } finally {
      if (opened != null) {
        opened.close();
      }
    }
  }

  private synchronized void begin(
      Stream<FollowRequest, WatchGroupResponse> opened, String localAddress) {
    WatchGroupRequest.Builder request = watch.toBuilder().setLocalAddress(localAddress);
    AddressList known = list == null ? fallback : list;
    if (known != null && !known.weights.isEmpty()) {
      request.setLastEpoch(known.epoch).setLastRevision(known.revision);
    }
    opened.send(
        FollowRequest.newBuilder()
            .setWatch(request)
            .setWatcherId(id)
            .setAttempt(++attempt)
            .build());
    stream = isClosed ? null : opened;
    applied = 0;
  }

  /** True if the list has changed. */
  private synchronized boolean apply(WatchGroupResponse message, AddressList next) {
    // A server that has lost its data gives no epoch, and is worth waiting for.
    if (message.getStale() && !next.epoch.isEmpty()) {
      fallback = message.getSynced() ? next : fallback;
      throw new Unreachable("the replica is cut off from etcd");
    }
    boolean isNews =
        message.getSynced() && (isStale || message.getAppsCount() + message.getDeltasCount() > 0);
    if (isNews) {
      isStale = false;
      use(next);
    }
    applied++;
    report();
    return isNews;
  }
}
