package livelist.spring;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import livelist.Executor;
import livelist.LivelistException;
import livelist.Registration;
import livelist.Registration.State;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Keeps one workload attached, and on the list while the application is ready. */
final class Listing {
  private static final Log LOG = LogFactory.getLog(Listing.class);
  private static final long LOOK_EVERY_SECONDS = 2;

  /** An application that is not ready by then may have a runner that never returns. */
  private static final Duration SLOW_START = Duration.ofMinutes(1);

  private enum Phase {
    STARTING,
    READY,
    NOT_READY,
    STOPPING
  }

  private final Workload workload;
  private final Settings settings;
  private final ScheduledExecutorService thread = Background.thread();
  private Phase phase = Phase.STARTING;
  private boolean hasServed;

  /** It is null until there is something that can be attached. */
  private volatile Registration registration;

  /** Why there is nothing to attach yet. */
  private volatile String problem;

  private boolean hasWarnedOfNoGroup;

  // These are set when the stop begins.
  private Deadline stopEnd;
  private Deadline stopEndWithoutLivelist;

  Listing(Workload workload, Settings settings) {
    this.workload = workload;
    this.settings = settings;
  }

  void start() {
    thread.scheduleWithFixedDelay(this::tend, 0, LOOK_EVERY_SECONDS, TimeUnit.SECONDS);
    thread.schedule(this::warnIfStarting, SLOW_START.getSeconds(), TimeUnit.SECONDS);
  }

  private void tend() {
    leaveIfLivelistCannotHelp();
    if (registration != null) {
      warnIfNoGroup();
      return;
    }
    try {
      attach(settings.configure(workload.executor()).unhealthy());
    } catch (RuntimeException error) {
      if (problem == null) {
        LOG.warn("cannot attach " + workload.app() + " yet: " + error.getMessage());
      }
      problem = error.getMessage();
    }
  }

  private synchronized void attach(Executor executor) {
    if (phase != Phase.STOPPING) {
      registration = settings.client.attach(executor);
      registration.setHealthy(phase == Phase.READY);
    }
  }

  private State state() {
    return registration == null ? State.TRYING : registration.state();
  }

  private synchronized void leaveIfLivelistCannotHelp() {
    boolean isRegistered = state() == State.REGISTERED || state() == State.DRAINED;
    if (phase == Phase.NOT_READY && !isRegistered) {
      workload.leaveDirectly();
    }
  }

  private void warnIfNoGroup() {
    boolean hasNoGroup = registration.adminHasNoGroup();
    if (hasNoGroup && !hasWarnedOfNoGroup) {
      LOG.warn(
          "the xxl-job admin has no group for the appname "
              + workload.app()
              + ", so it sends no jobs here");
    }
    hasWarnedOfNoGroup = hasNoGroup;
  }

  private synchronized void warnIfStarting() {
    if (phase == Phase.STARTING) {
      LOG.warn(
          workload.app()
              + " gets no jobs, since the application is not ready yet. If one of its runners"
              + " never returns, set livelist.follow-readiness=false");
    }
  }

  synchronized void setReady(boolean isReady) {
    if (phase == Phase.STOPPING || isReady == (phase == Phase.READY)) {
      return;
    }
    LOG.info(
        workload.app() + (isReady ? " is ready for jobs" : " is not ready, and takes no jobs"));
    enter(isReady ? Phase.READY : Phase.NOT_READY);
    leaveIfLivelistCannotHelp();
  }

  private void enter(Phase next) {
    phase = next;
    hasServed |= next == Phase.READY;
    if (registration != null) {
      registration.setHealthy(next == Phase.READY);
    }
    workload.setServing(next == Phase.READY);
  }

  /**
   * Takes it off the list for good, and does not block. It leaves directly at once, since it would
   * take seconds to learn that livelist is frozen.
   */
  synchronized void beginStop() {
    enter(Phase.STOPPING);
    workload.leaveDirectly();
    stopEnd = new Deadline(settings.properties.getStopWait());
    stopEndWithoutLivelist = new Deadline(workload.stopWithoutLivelist()).orEarlier(stopEnd);
  }

  /** Returns when no more jobs can come and those in hand have finished, or at the limits. */
  void finishStop() throws InterruptedException {
    if (hasServed) {
      LOG.info("waiting for the schedulers of " + workload.app() + " to let go");
      if (!haveSchedulersLetGo()) {
        stopEndWithoutLivelist.sleep();
      }
    }
    workload.finishJobs(settings.properties.getJobsWait());
  }

  /** The wait lasts for all of stop-wait only if livelist has answered its first part. */
  private boolean haveSchedulersLetGo() {
    String cause = "it was never attached";
    try {
      if (registration != null) {
        if (registration.stopAndWait(stopEndWithoutLivelist.left())
            || registration.stopAndWait(stopEnd.left())) {
          return true;
        }
        cause = "a scheduler has not let go";
      }
    } catch (LivelistException error) {
      cause = error.getMessage();
    }
    LOG.warn("livelist has not confirmed the stop of " + workload.app() + ": " + cause);
    return false;
  }

  void close() {
    synchronized (this) {
      phase = Phase.STOPPING;
    }
    thread.shutdownNow();
    if (registration != null) {
      registration.deregister();
    }
  }

  synchronized Map<String, Object> details() {
    Map<String, Object> details = new LinkedHashMap<>();
    details.put("app", workload.app());
    details.put("ready", phase == Phase.READY);
    details.put("state", state().name().toLowerCase(Locale.ROOT));
    if (registration != null) {
      details.put("address", registration.address());
      details.put("adminHasNoGroup", registration.adminHasNoGroup());
      registration.problem().ifPresent(error -> details.put("problem", error.getMessage()));
    } else if (problem != null) {
      details.put("problem", problem);
    }
    return details;
  }
}
