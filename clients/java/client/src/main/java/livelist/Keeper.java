package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.LOG;
import static livelist.Loop.now;

import java.util.function.Consumer;
import livelist.LivelistException.Refused;
import livelist.Registration.State;
import livelist.v1.AttachResponse;
import livelist.v1.KeepAliveRequest;
import livelist.v1.LivenessGrpc;
import livelist.v1.RegisterRequest;
import livelist.v1.RenewRequest;

/**
 * Keeps one instance attached: its stream, its pulses, its status and its weight. It needs the
 * loop's lock.
 */
final class Keeper {
  private static final int WARM_UP_STEPS = 5;

  final Route route;
  final RegisterRequest instance;
  volatile State state = State.TRYING;
  volatile LivelistException problem;

  /** It is null until a server has taken the instance. */
  AttachResponse answer;

  long lostAt = now();
  boolean isLeaving;

  /** The fixed part of each stream's first request. */
  private final KeepAliveRequest terms;

  private final Consumer<State> onChange;
  private final long warmUpStep;
  private final Checks checks;

  /** The timer of the next pulse or attempt. */
  private final Loop.Timer timer = new Loop.Timer();

  private final Loop.Timer warming = new Loop.Timer();
  private boolean isHealthy;

  /** It is null until the first verdict. */
  private Boolean passesChecks;

  private boolean isStopping;
  private int step;

  /**
   * The last stream that answered. It stays open until the next does, since a close counts as a
   * crash.
   */
  private Stream<KeepAliveRequest, AttachResponse> stream;

  private Stream<KeepAliveRequest, AttachResponse> attempt;
  private RenewRequest said;
  private long renewedAt;
  private Route.Pauses pauses = new Route.Pauses();

  Keeper(Route route, KeepAliveRequest terms, Executor executor) {
    this.route = route;
    this.terms = terms;
    instance = terms.getAttach().getInstance();
    onChange = executor.onChange;
    isHealthy = executor.isHealthy;
    warmUpStep = executor.warmUpMillis / WARM_UP_STEPS;
    step = warmUpStep > 0 ? 0 : WARM_UP_STEPS;
    checks = new Checks(instance.getAddress(), executor.healthCheck, this::onVerdict);
  }

  boolean isRegistered() {
    return state == State.REGISTERED || state == State.DRAINED;
  }

  void setHealthy(boolean healthy) {
    isHealthy = healthy;
    renewIfChanged();
  }

  void setStopping() {
    isStopping = true;
    checks.stop();
    onVerdict(false);
  }

  /** Stops sending pulses and reconnecting. The stream stays open. */
  void beginLeaving(State last) {
    isLeaving = true;
    checks.stop();
    timer.cancel();
    warming.cancel();
    setState(last);
  }

  void closeStreams() {
    if (attempt != null) {
      attempt.close();
    }
    if (stream != null) {
      stream.close();
    }
  }

  private void onVerdict(boolean passes) {
    boolean isFirst = passesChecks == null;
    passesChecks = passes;
    if (isFirst && !isLeaving) {
      attach();
    }
    renewIfChanged();
  }

  private RenewRequest renewal() {
    String status = isHealthy && passesChecks ? "serving" : "unhealthy";
    return RenewRequest.newBuilder()
        .setGroup(instance.getGroup())
        .setAppname(instance.getAppname())
        .setAddress(instance.getAddress())
        .setInstanceId(instance.getInstanceId())
        .setStatus(isStopping ? "stopping" : status)
        .setWeight((instance.getWeight() * (10 + 18 * step) + 99) / 100)
        .build();
  }

  private void renew() {
    said = renewal();
    renewedAt = now();
    stream.send(KeepAliveRequest.newBuilder().setRenew(said).build());
  }

  private void renewIfChanged() {
    if (isRegistered() && !said.equals(renewal())) {
      renew();
    }
  }

  private void warmUpFurther() {
    Runnable takeStep =
        () -> {
          step++;
          renewIfChanged();
          warmUpFurther();
        };
    if (step < WARM_UP_STEPS && !warming.isSet()) {
      warming.set(warmUpStep, takeStep);
    }
  }

  private KeepAliveRequest firstRequest(String localAddress) {
    said = renewal();
    renewedAt = now();
    KeepAliveRequest.Builder request = terms.toBuilder();
    request
        .getAttachBuilder()
        .setLocalAddress(localAddress)
        .setRunningForMillis(now() - route.startedAt);
    request
        .getAttachBuilder()
        .getInstanceBuilder()
        .setStatus(said.getStatus())
        .setWeight(said.getWeight());
    if (answer != null) {
      request.setLastMark(answer.getMark());
    }
    return request.build();
  }

  private void attach() {
    attempt =
        new Stream<>(
            route,
            LivenessGrpc.getKeepAliveMethod(),
            this::firstRequest,
            this::onAnswer,
            this::onFailure);
    attempt.expectWithin(
        answer == null ? Stream.FIRST_PATIENCE : Math.max(answer.getPulseMillis(), 1000));
  }

  private void pulse() {
    long period = answer.getPulseMillis();
    if (now() + period > renewedAt + answer.getRenewMillis()) {
      renew();
    } else {
      stream.send(KeepAliveRequest.getDefaultInstance());
    }
    stream.expectWithin(period * 3 / 2);
    timer.set(period, this::pulse);
  }

  private void onAnswer(AttachResponse next) {
    if (isLeaving) {
      return;
    }
    if (attempt != null) {
      if (stream != null) {
        stream.close();
      }
      stream = attempt;
      attempt = null;
      pauses = new Route.Pauses();
      timer.set(next.getPulseMillis(), this::pulse);
      route.answered();
    }
    if (answer == null) {
      LOG.info(instance.getAddress() + " is attached to " + instance.getAppname());
    }
    answer = next;
    boolean isDrained = next.getDrained() || next.getOffManualList();
    if (isDrained != (state == State.DRAINED)) {
      LOG.info(instance.getAddress() + (isDrained ? " is drained" : " is no longer drained"));
    }
    if (!isDrained && said.getStatus().equals("serving")) {
      warmUpFurther();
    }
    problem = null;
    setState(isDrained ? State.DRAINED : State.REGISTERED);
    renewIfChanged();
  }

  private void onFailure(LivelistException cause) {
    Stream<KeepAliveRequest, AttachResponse> failed = attempt == null ? stream : attempt;
    if (attempt != null) {
      attempt.close();
      attempt = null;
    }
    if (isLeaving) {
      return;
    }
    problem = answer == null ? cause : cause.afterItHasWorked();
    if (problem instanceof Refused) {
      LOG.warning(instance.getAddress() + " is not registered: " + problem.getMessage());
      beginLeaving(((Refused) problem).isReplaced() ? State.REPLACED : State.REFUSED);
      closeStreams();
      return;
    }
    if (isRegistered()) {
      lostAt = now();
    }
    setState(State.TRYING);
    LOCK.notifyAll();
    failed.connection.failed(problem);
    timer.set(pauses.next(), this::attach);
  }

  private void setState(State next) {
    if (state != next) {
      state = next;
      LOCK.notifyAll();
      Loop.CALLBACKS.execute(() -> Loop.runLogged(() -> onChange.accept(next)));
    }
  }
}
