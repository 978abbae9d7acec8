package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.LOG;
import static livelist.Loop.now;

import io.grpc.MethodDescriptor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;
import livelist.v1.DeregisterRequest;
import livelist.v1.KeepAliveRequest;
import livelist.v1.RegisterRequest;
import livelist.v1.RegistryGrpc;
import livelist.v1.StopAndWaitRequest;
import livelist.v1.WaitResult;
import livelist.v1.WatchersGrpc;

/** Keeps one executor registered until it is closed. Any thread or listener may use it. */
public final class Registration implements AutoCloseable {
  /** A stop's default wait, which is long enough for the sweep of xxl-job's admin. */
  public static final Duration DEFAULT_WAIT = Duration.ofSeconds(45);

  /** A stop that takes longer says whom it is waiting for. */
  private static final long QUIET_WAIT = 1000;

  /** The extra time for an answer to arrive, after the server's wait has ended. */
  private static final long SLACK = 1500;

  /** A close gives up on a frozen registry after this long, so that Docker need not kill it. */
  private static final long FROZEN_AFTER = 6500;

  /** An instance's state, as of the registry's last answer. */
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

  private final Keeper keeper;
  private volatile List<String> givenUp = Collections.emptyList();

  Registration(Route route, KeepAliveRequest terms, Executor executor) {
    synchronized (LOCK) {
      keeper = new Keeper(route, terms, executor);
    }
  }

  /** What is registered. */
  public String address() {
    return keeper.instance.getAddress();
  }

  /** The state in the registry's last answer. */
  public State state() {
    return keeper.state;
  }

  /** Why it is not registered, once an attempt has failed. */
  public Optional<LivelistException> problem() {
    return Optional.ofNullable(keeper.problem);
  }

  /** Whether xxl-job's admin is known to have no group for its app, and so sends it no jobs. */
  public boolean adminHasNoGroup() {
    synchronized (LOCK) {
      return keeper.answer != null && keeper.answer.getAdminHasNoGroup();
    }
  }

  /** Throws Refused, or Unreachable at the timeout. */
  public void awaitRegistered(Duration timeout) throws InterruptedException {
    synchronized (LOCK) {
      Loop.waitUntil(() -> state() != State.TRYING, now() + timeout.toMillis());
      if (!keeper.isRegistered()) {
        throw whyNotRegistered();
      }
    }
  }

  /** An unhealthy instance stays registered, and is off the list. */
  public void setHealthy(boolean healthy) {
    synchronized (LOCK) {
      keeper.setHealthy(healthy);
    }
  }

  /**
   * Takes the instance off the list for good. True once every scheduler has let go of it, or is in
   * {@link #givenUp}. While no server answers, it keeps trying until the timeout.
   */
  public boolean stopAndWait(Duration timeout) {
    long limit = Arguments.millis("timeout", timeout, 0, 3600);
    return stop(limit, limit);
  }

  /** Whom the last wait gave up on: schedulers that fell silent, and may still send jobs. */
  public List<String> givenUp() {
    return givenUp;
  }

  /** Removes the instance at once, which takes at most 3 s. A failure is logged. */
  public void deregister() {
    RegisterRequest own = keeper.instance;
    DeregisterRequest request =
        DeregisterRequest.newBuilder()
            .setGroup(own.getGroup())
            .setAppname(own.getAppname())
            .setAddress(own.getAddress())
            .setInstanceId(own.getInstanceId())
            .build();
    synchronized (LOCK) {
      if (state() == State.CLOSED) {
        return;
      }
      long patience = keeper.isRegistered() ? 3000 : 1000;
      keeper.beginLeaving(State.CLOSED);
      try {
        call(RegistryGrpc.getDeregisterMethod(), request, patience);
        LOG.info(address() + " has stopped");
      } catch (LivelistException error) {
        LOG.warning("cannot deregister " + address() + ": " + error.getMessage());
      } catch (InterruptedException error) {
        Thread.currentThread().interrupt();
      }
      // Had the stream closed first, the registry would have taken that for a crash.
      keeper.closeStreams();
    }
  }

  /**
   * Calls {@link #stopAndWait} for up to 45 s, and then {@link #deregister}. It waits only 7 s for
   * a registry that is frozen. A failure is logged.
   */
  @Override
  public void close() {
    try {
      if (state() != State.CLOSED && !stop(DEFAULT_WAIT.toMillis(), FROZEN_AFTER)) {
        LOG.warning("jobs may still come to " + address());
      }
    } catch (LivelistException error) {
      LOG.warning("jobs may still come to " + address() + ": " + error.getMessage());
    }
    deregister();
  }

  private LivelistException whyNotRegistered() {
    return problem().orElse(new Unreachable("no server has answered"));
  }

  private boolean stop(long timeout, long ifFrozen) {
    synchronized (LOCK) {
      keeper.setStopping();
      try {
        WaitResult result = waitForSchedulers(now() + timeout, now() + ifFrozen);
        noteGivenUp(result);
        return result.getDone();
      } catch (InterruptedException error) {
        Thread.currentThread().interrupt();
        throw new Unreachable("the wait was interrupted");
      }
    }
  }

  private void noteGivenUp(WaitResult result) {
    List<String> names = new ArrayList<>(result.getGivenUpNamesList());
    int unnamed = result.getWatchersGivenUp() - names.size();
    if (unnamed > 0) {
      names.add(unnamed + " unnamed");
    }
    givenUp = Collections.unmodifiableList(names);
    if (!names.isEmpty()) {
      LOG.warning(
          String.format(
              "the wait for %s gave up on %s, which may still send jobs",
              address(), String.join(", ", names)));
    }
  }

  private static String waitedFor(WaitResult result) {
    List<String> names = new ArrayList<>(result.getSilentReplicasList());
    result
        .getWatchersList()
        .forEach(one -> names.add(one.getName().isEmpty() ? one.getOrigin() : one.getName()));
    return names.isEmpty() ? "the registry to know its schedulers" : String.join(", ", names);
  }

  private WaitResult waitForSchedulers(long end, long endIfFrozen) throws InterruptedException {
    RegisterRequest own = keeper.instance;
    StopAndWaitRequest.Builder request =
        StopAndWaitRequest.newBuilder()
            .setGroup(own.getGroup())
            .setAppname(own.getAppname())
            .setAddress(own.getAddress())
            .setInstanceId(own.getInstanceId());
    if (keeper.answer != null) {
      request.setLastMark(keeper.answer.getMark());
    }
    Route.Pauses pauses = new Route.Pauses();
    long longest = QUIET_WAIT;
    while (true) {
      waitForAServer(end, endIfFrozen);
      long span = Math.min(Math.max(end - now(), 1), longest);
      request.setWaitMillis((int) span);
      try {
        WaitResult result =
            call(WatchersGrpc.getStopAndWaitMethod(), request.build(), span + SLACK).getWait();
        if (result.getDone()
            || !result.getStillListed().isEmpty()
            || longest > QUIET_WAIT
            || now() >= end) {
          return result;
        }
        LOG.info("the stop of " + address() + " is waiting for " + waitedFor(result));
        longest = Loop.NEVER;
      } catch (LivelistException error) {
        if (error.afterItHasWorked() instanceof Refused || keeper.isLeaving || now() >= end) {
          throw error;
        }
        Loop.waitUntil(() -> false, Math.min(now() + pauses.next(), end));
      }
    }
  }

  /** Waits until the stream shows that a server answers, unless the stream has ended for good. */
  private void waitForAServer(long end, long endIfFrozen) throws InterruptedException {
    while (state() == State.TRYING) {
      LivelistException problem = keeper.problem;
      boolean isFrozen = problem != null && problem.isSilence();
      long limit = isFrozen ? Math.min(Math.max(endIfFrozen, keeper.lostAt + SLACK), end) : end;
      // No scheduler has an instance that was never registered.
      if (now() >= limit || problem != null && keeper.answer == null) {
        throw whyNotRegistered();
      }
      LOCK.wait(Math.max(limit - now(), 1));
    }
  }

  /** Asks the server to wait. The call is given up if the registration's stream fails meanwhile. */
  private <Q, R> R call(MethodDescriptor<Q, R> method, Q request, long patience)
      throws InterruptedException {
    List<R> replies = new ArrayList<>();
    List<LivelistException> failures = new ArrayList<>();
    Stream<Q, R> call =
        new Stream<>(keeper.route, method, unused -> request, into(replies), into(failures));
    call.expectWithin(patience);
    try {
      Loop.waitUntil(
          () -> replies.size() + failures.size() > 0 || state() == State.TRYING, Loop.NEVER);
    } finally {
      call.close();
    }
    if (replies.isEmpty()) {
      throw failures.isEmpty() ? whyNotRegistered() : failures.get(0);
    }
    return replies.get(0);
  }

  private static <T> Consumer<T> into(List<T> outcomes) {
    return outcome -> {
      outcomes.add(outcome);
      LOCK.notifyAll();
    };
  }
}
