package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.now;

import java.nio.file.Path;
import java.util.concurrent.ThreadLocalRandom;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;
import livelist.v1.FollowRequest;
import livelist.v1.HeldAddress;
import livelist.v1.WatchGroupRequest;
import livelist.v1.WatchGroupResponse;
import livelist.v1.WatchersGrpc;

/**
 * Follows one app's list, and tells the registry which addresses are in use or ejected. It needs
 * the loop's lock.
 */
final class Follower extends Source {
  /** With no list, it looks for a healthy server this long before it takes a list that is stale. */
  private static final long STALE_AFTER = 3000;

  private static final int MOST_HELD = 1000;
  private static final int MOST_EJECTED = 100;

  /** How long picks wait for a current list, from when missed pulses are noticed. */
  private static final long DOUBT_FOR = 1000;

  private static final long LEAVE_WITHIN = 1000;
  private static final FollowRequest LEAVING = FollowRequest.newBuilder().setLeaving(true).build();

  /** What a message means, given those before it on its stream. */
  enum Kind {
    PARTIAL,
    /** The server has lost its data, and is worth waiting for. */
    HELD_BACK,
    /** The replica is cut off from etcd, and another may do better. */
    CUT_OFF,
    WHOLE;

    static Kind of(WatchGroupResponse message, AddressList gathered) {
      if (message.getStale()) {
        return gathered.epoch.isEmpty() ? HELD_BACK : CUT_OFF;
      }
      return message.getSynced() ? WHOLE : PARTIAL;
    }
  }

  private final WatchGroupRequest watch;
  private final Route route;
  private final Path file;
  private final long id = ThreadLocalRandom.current().nextLong() | 1;
  private final Loop.Timer phaseEnds = new Loop.Timer();
  private final Loop.Timer retry = new Loop.Timer();

  /** The list to use if no healthy server answers. */
  private AddressList fallback;

  private boolean mayFallBack;
  private Stream<FollowRequest, WatchGroupResponse> stream;
  private AddressList gathered;
  private long attempt;
  private long applied;

  /** The time between the server's pulses. It is 0 until a server has answered. */
  private long pulse;

  private Route.Pauses pauses = new Route.Pauses();

  /** When the next pulse is overdue. The wall clock also runs while the machine sleeps. */
  private long currentUntil;

  private long currentUntilByWall;

  Follower(Route route, WatchGroupRequest watch, Query query) {
    super(query);
    this.route = route;
    this.watch = watch;
    file = query.lastKnown;
    fallback = file == null ? null : AddressList.load(file, watch);
    phaseEnds.set(
        STALE_AFTER,
        () -> {
          mayFallBack = true;
          fallBack();
        });
    follow();
  }

  /**
   * After a suspension, any thread may be the first to run. The messages that wait are old by then,
   * so only a new stream makes the list current again.
   */
  @Override
  Phase phase() {
    if (super.phase() == Phase.CURRENT
        && (now() >= currentUntil || System.currentTimeMillis() >= currentUntilByWall)) {
      enter(Phase.DOUBTED);
      phaseEnds.set(DOUBT_FOR, () -> enter(Phase.STALE));
      onFailure(Unreachable.silence());
    }
    return super.phase();
  }

  /** Tells the registry to stop counting it, unless a pick is still held. */
  @Override
  void leave() throws InterruptedException {
    enter(Phase.CLOSED);
    retry.cancel();
    try {
      if (stream != null && chooser.picks.isEmpty()) {
        stream.send(LEAVING);
        // A program with many pickers must not wait for a frozen server with each.
        Loop.waitUntil(() -> stream == null || stream.connection.hasFailed(), now() + LEAVE_WITHIN);
        if (stream != null) {
          stream.connection.failed(Unreachable.silence());
        }
      }
    } finally {
      endStream();
    }
  }

  private void endStream() {
    if (stream != null) {
      stream.close();
    }
    stream = null;
    LOCK.notifyAll();
  }

  @Override
  void enter(Phase next) {
    phaseEnds.cancel();
    super.enter(next);
  }

  private void fallBack() {
    if (phase() == Phase.STARTING && mayFallBack && fallback != null) {
      use(fallback, Phase.STALE);
    }
  }

  private HeldAddress named(String address) {
    return HeldAddress.newBuilder().setAppname(watch.getAppname()).setAddress(address).build();
  }

  @Override
  void report() {
    FollowRequest.Builder report = FollowRequest.newBuilder().setApplied(applied);
    chooser.picks.keySet().stream()
        .filter(address -> !chooser.stays.containsKey(address))
        .forEach(address -> report.addHeld(named(address)));
    chooser.ejected(now()).stream()
        .limit(MOST_EJECTED)
        .forEach(stay -> report.addEjected(named(stay.endpoint.address())));
    if (stream != null && applied > 0 && report.getHeldCount() <= MOST_HELD) {
      stream.send(report.build());
    }
  }

  private FollowRequest firstRequest(String localAddress) {
    WatchGroupRequest.Builder request = watch.toBuilder().setLocalAddress(localAddress);
    AddressList known = list == null ? fallback : list;
    if (known != null && !known.endpoints.isEmpty()) {
      request.setLastEpoch(known.epoch).setLastRevision(known.revision);
    }
    return FollowRequest.newBuilder()
        .setWatch(request)
        .setWatcherId(id)
        .setAttempt(attempt)
        .build();
  }

  private void follow() {
    attempt++;
    applied = 0;
    gathered = AddressList.EMPTY;
    stream =
        new Stream<>(
            route,
            WatchersGrpc.getFollowMethod(),
            this::firstRequest,
            this::onMessage,
            this::onFailure);
    stream.expectWithin(pulse == 0 ? Stream.FIRST_PATIENCE : Math.max(pulse, 1000));
  }

  private void onMessage(WatchGroupResponse message) {
    Phase before = phase();
    // It may have been closed before its stream could take requests.
    if (before == Phase.CLOSED && stream != null && applied == 0) {
      stream.send(LEAVING);
    }
    if (before == Phase.CLOSED || stream == null) {
      return;
    }
    gathered = gathered.after(message);
    Kind kind = Kind.of(message, gathered);
    if (kind == Kind.CUT_OFF) {
      fallback = message.getSynced() ? gathered : fallback;
      fallBack();
      onFailure(new Unreachable("the replica is cut off from etcd"));
      return;
    }
    if (applied == 0) {
      pulse = message.getPulseMillis();
      route.answered();
    }
    long silence = pulse * 5 / 2;
    stream.expectWithin(silence);
    if (kind == Kind.WHOLE) {
      currentUntil = now() + silence;
      currentUntilByWall = System.currentTimeMillis() + silence;
    }
    boolean hasChanges = message.getAppsCount() + message.getDeltasCount() > 0;
    boolean isNews = kind == Kind.WHOLE && (before != Phase.CURRENT || hasChanges);
    if (isNews) {
      pauses = new Route.Pauses();
      use(gathered, Phase.CURRENT);
    }
    applied++;
    report();
    if (isNews && file != null) {
      gathered.save(file, watch);
    }
  }

  private void onFailure(LivelistException cause) {
    Phase before = phase();
    Stream<FollowRequest, WatchGroupResponse> failed = stream;
    endStream();
    if (failed == null || before == Phase.CLOSED) {
      return;
    }
    problem = pulse == 0 ? cause : cause.afterItHasWorked();
    if (problem instanceof Refused) {
      enter(Phase.REFUSED);
      return;
    }
    if (before == Phase.CURRENT) {
      enter(Phase.STALE);
    }
    failed.connection.failed(problem);
    retry.set(pauses.next(), this::follow);
  }
}
