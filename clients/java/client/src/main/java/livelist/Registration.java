package livelist;

import static livelist.Route.LOG;
import static livelist.Stream.FIRST_PATIENCE;
import static livelist.Stream.now;

import java.time.Duration;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.logging.Level;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;
import livelist.v1.AttachRequest;
import livelist.v1.AttachResponse;
import livelist.v1.DeregisterRequest;
import livelist.v1.KeepAliveRequest;
import livelist.v1.LivenessGrpc;
import livelist.v1.RegisterRequest;
import livelist.v1.RegistryGrpc;
import livelist.v1.RenewRequest;
import livelist.v1.StopAndWaitRequest;
import livelist.v1.WatchersGrpc;

/** Keeps one executor registered until it is closed. Any thread may use it. */
public final class Registration implements AutoCloseable {
  /** It is long enough for the sweep of xxl-job's admin. */
  public static final Duration DEFAULT_WAIT = Duration.ofSeconds(45);

  private static final int WARM_UP_STEPS = 5;

  /** The registry's last word on an instance. */
  public enum State {
    /** No server has it just now, as far as is known. */
    TRYING,
    REGISTERED,
    /** An operator keeps it off the list, by a drain or by a manual list that it is not on. */
    DRAINED,
    /** Another process has taken the address. The library has stopped trying. */
    REPLACED,
    /** The same for any other refusal, which {@link #problem} tells. */
    REFUSED,
    CLOSED
  }

  private final Route route;
  private final Consumer<State> onChange;
  private final int fullWeight;
  private final long warmUpStep;
  private volatile RegisterRequest instance;
  private volatile State state = State.TRYING;
  private volatile LivelistException problem;
  private volatile Stream<KeepAliveRequest, AttachResponse> stream;
  private Long listedAt;
  private long patience = FIRST_PATIENCE;

  Registration(Route route, RegisterRequest.Builder request, Executor executor) {
    this.route = route;
    instance = request.setInstanceId(UUID.randomUUID().toString()).build();
    onChange = executor.onChange;
    fullWeight = instance.getWeight();
    // A weight out of range is left for the server to refuse.
    warmUpStep =
        fullWeight > 0 && fullWeight <= 10_000 ? executor.warmUp.toMillis() / WARM_UP_STEPS : 0;
    Stream.keepTrying(
        this::session,
        () -> state != State.CLOSED,
        refusal -> {
          setState(refusal.isReplaced() ? State.REPLACED : State.REFUSED, refusal);
          replaceStream(null);
        });
  }

  /** What is registered. */
  public String address() {
    return instance.getAddress();
  }

  public State state() {
    return state;
  }

  /** Why it is not registered, once an attempt has failed. */
  public Optional<LivelistException> problem() {
    return Optional.ofNullable(problem);
  }

  /** Throws Refused, or Unreachable at the timeout. */
  public synchronized void awaitRegistered(Duration timeout) throws InterruptedException {
    for (long end = now() + timeout.toMillis(); state == State.TRYING && now() < end; ) {
      wait(Math.max(end - now(), 1));
    }
    if (state != State.REGISTERED && state != State.DRAINED) {
      throw problem().orElse(new Unreachable("no server has answered"));
    }
  }

  /** An unhealthy instance stays registered, and is off the list. */
  public void setHealthy(boolean healthy) {
    setStatus(healthy ? "serving" : "unhealthy");
  }

  /** Takes the instance off the list for good. True once every scheduler has let go of it. */
  public boolean stopAndWait(Duration timeout) {
    setStatus("stopping");
    long end = now() + timeout.toMillis();
    StopAndWaitRequest.Builder request =
        StopAndWaitRequest.newBuilder()
            .setGroup(instance.getGroup())
            .setAppname(instance.getAppname())
            .setAddress(address())
            .setInstanceId(instance.getInstanceId());
    return route.call(
        channel -> {
          long left = Math.min(Math.max(end - now(), 1), TimeUnit.HOURS.toMillis(1));
          return WatchersGrpc.newBlockingStub(channel)
              .withDeadlineAfter(left + FIRST_PATIENCE, TimeUnit.MILLISECONDS)
              .stopAndWait(request.setWaitMillis((int) left).build())
              .getWait()
              .getDone();
        });
  }

  /** Removes the instance at once. A failure is logged. */
  public void deregister() {
    setState(State.CLOSED, null);
    DeregisterRequest request =
        DeregisterRequest.newBuilder()
            .setGroup(instance.getGroup())
            .setAppname(instance.getAppname())
            .setAddress(address())
            .setInstanceId(instance.getInstanceId())
            .build();
    try {
      route.call(
          channel ->
              RegistryGrpc.newBlockingStub(channel)
                  .withDeadlineAfter(FIRST_PATIENCE, TimeUnit.MILLISECONDS)
                  .deregister(request));
    } catch (LivelistException error) {
      LOG.warning("cannot deregister " + address() + ": " + error.getMessage());
    }
    // Had the stream closed first, the registry would have taken that for a crash.
    replaceStream(null);
  }

  /**
   * Calls {@link #stopAndWait} for up to 45 s, and then {@link #deregister}. A failure is logged.
   */
  @Override
  public void close() {
    try {
      if (state != State.CLOSED && !stopAndWait(DEFAULT_WAIT)) {
        LOG.warning("jobs may still come to " + address());
      }
    } catch (LivelistException error) {
      LOG.warning("jobs may still come to " + address() + ": " + error.getMessage());
    }
    deregister();
  }

  private synchronized void setStatus(String status) {
    if (!instance.getStatus().equals("stopping") && !instance.getStatus().equals(status)) {
      instance = instance.toBuilder().setStatus(status).build();
      renew();
    }
  }

  private synchronized void renew() {
    RenewRequest.Builder renewal =
        RenewRequest.newBuilder()
            .setGroup(instance.getGroup())
            .setAppname(instance.getAppname())
            .setAddress(address())
            .setInstanceId(instance.getInstanceId())
            .setStatus(instance.getStatus())
            .setWeight(instance.getWeight());
    if (stream != null) {
      stream.send(KeepAliveRequest.newBuilder().setRenew(renewal).build());
    }
  }

  /** Sets the weight for this moment of the warm-up, and returns the time until the next step. */
  private synchronized long warm() {
    if (warmUpStep <= 0) {
      return Long.MAX_VALUE;
    }
    long elapsed = listedAt == null ? 0 : now() - listedAt;
    int step = (int) Math.min(elapsed / warmUpStep, WARM_UP_STEPS);
    int weight = (fullWeight * (10 + 18 * step) + 99) / 100;
    if (weight != instance.getWeight()) {
      instance = instance.toBuilder().setWeight(weight).build();
      renew();
    }
    return step == WARM_UP_STEPS ? Long.MAX_VALUE : warmUpStep - elapsed % warmUpStep;
  }

  private void setState(State next, LivelistException cause) {
    synchronized (this) {
      if (state == State.CLOSED) {
        return;
      }
      problem = cause;
      if (state == next) {
        return;
      }
      state = next;
      notifyAll();
    }
    if (cause instanceof Refused) {
      LOG.warning(address() + " is not registered: " + cause.getMessage());
    }
    try {
      onChange.accept(next);
    } catch (RuntimeException error) {
      LOG.log(Level.WARNING, "the listener has failed", error);
    }
  }

  private synchronized void replaceStream(Stream<KeepAliveRequest, AttachResponse> next) {
    if (stream != null) {
      stream.close();
    }
    stream = next;
  }

  private void session() throws InterruptedException {
    Stream<KeepAliveRequest, AttachResponse> opened = null;
    try {
      opened =
          new Stream<>(
              route, (channel, replies) -> LivenessGrpc.newStub(channel).keepAlive(replies));
      warm();
      AttachRequest attach =
          AttachRequest.newBuilder()
              .setLocalAddress(opened.localAddress(patience))
              .setInstance(instance)
              .build();
      opened.send(KeepAliveRequest.newBuilder().setAttach(attach).build());
      AttachResponse first = opened.expect(patience);
      // The last stream may only be slow, so it stays open until this one has answered.
      replaceStream(opened);
      if (!attach.getInstance().equals(instance)) {
        renew();
      }
      keepAlive(opened, first);
    } catch (Unreachable error) {
      setState(State.TRYING, error);
      if (opened != null && state != State.CLOSED) {
        opened.connection.failed();
      }
      if (opened == null || opened != stream) {
        throw error;
      }
    } finally {
      if (opened != null && (opened != stream || state == State.CLOSED)) {
        opened.close();
      }
    }
  }

  private void keepAlive(Stream<KeepAliveRequest, AttachResponse> opened, AttachResponse first)
      throws InterruptedException {
    long pulse = first.getPulseMillis();
    long heardAt = now();
    long sentAt = heardAt;
    long renewedAt = heardAt;
    patience = Math.max(pulse, 1000);
    for (AttachResponse reply = first; ; ) {
      long now = now();
      if (reply != null) {
        heardAt = now;
        boolean isDrained = reply.getDrained() || reply.getOffManualList();
        if (listedAt == null && !isDrained && instance.getStatus().equals("serving")) {
          listedAt = now;
        }
        setState(isDrained ? State.DRAINED : State.REGISTERED, null);
      }
      if (now >= heardAt + pulse * 5 / 2) {
        throw new Unreachable("the server has fallen silent");
      }
      if (now >= sentAt + pulse) {
        sentAt = now;
        if (now + pulse > renewedAt + first.getRenewMillis()) {
          renewedAt = now;
          renew();
        } else {
          opened.send(KeepAliveRequest.getDefaultInstance());
        }
      }
      reply =
          opened.receive(Math.min(Math.min(sentAt + pulse, heardAt + pulse * 5 / 2) - now, warm()));
    }
  }
}
