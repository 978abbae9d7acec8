package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.now;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import livelist.LivelistException.NoAddress;
import livelist.Source.Phase;

/**
 * Follows one app's list, and tells the registry which addresses are in use. Any thread may use it.
 *
 * <p>A pick waits up to 10 s for the first list. It throws Unreachable, Refused or NoAddress. After
 * missed pulses, as when the process was suspended, it waits up to a second for a current list.
 */
public final class Picker implements AutoCloseable {
  private static final long WAIT = 10_000;

  private final Source source;
  private final String app;
  private boolean isClosed;

  Picker(Source source, String app) {
    this.source = source;
    this.app = app;
  }

  /** A picker that needs no server, for testing a scheduler. The query says only how to pick. */
  public static Picker fixed(Query query, Endpoint... endpoints) {
    synchronized (LOCK) {
      Source source = new Source(query);
      source.use(AddressList.of("", 0, Arrays.asList(endpoints)), Phase.CURRENT);
      return new Picker(source, query.request.getAppname());
    }
  }

  /** Whether changes are not arriving, so that the list is the last one known. */
  public boolean isStale() {
    synchronized (LOCK) {
      return source.phase() != Phase.CURRENT;
    }
  }

  /** The listed addresses in order, each with its weight and labels. */
  public List<Endpoint> endpoints() {
    synchronized (LOCK) {
      return source.endpoints();
    }
  }

  /** The listed addresses, each with its weight. */
  public Map<String, Integer> weights() {
    Map<String, Integer> weights = new LinkedHashMap<>();
    endpoints().forEach(one -> weights.put(one.address(), one.weight()));
    return weights;
  }

  /** What it has done with each listed address, for a program's own metrics. */
  public Map<String, Counts> counts() {
    synchronized (LOCK) {
      return source.chooser.counts(now());
    }
  }

  /**
   * Calls the job with an address, holds that until it returns, and gives its result.
   *
   * <p>It tries another address only if the job cannot have started: no connection was made, or the
   * job has thrown {@link TryAnother}. It tries no address twice. For up to 10 s it waits while
   * there is none to try, and then throws the job's last exception, or NoAddress. Every exception
   * but an interruption counts towards the address's ejection.
   */
  public <T, E extends Exception> T run(Job<T, E> job) throws E, InterruptedException {
    return run(Run.DEFAULT, job);
  }

  /** Like {@link #run(Job)}, with a key, a timeout, or leave to repeat the job. */
  public <T, E extends Exception> T run(Run how, Job<T, E> job) throws E, InterruptedException {
    long end = now() + how.timeoutMillis;
    Set<Stay> tried = new HashSet<>();
    Pick pick = waitForPick(how.key, tried, true, end);
    while (true) {
      Pick held = pick;
      try {
        T result = job.sendTo(held.address());
        held.report(true);
        return result;
      } catch (InterruptedException interruption) {
        throw interruption;
      } catch (Exception failure) {
        held.report(false);
        boolean hasNotStarted = Failures.hasNotStarted(failure);
        if (!hasNotStarted && !how.isIdempotent) {
          throw failure;
        }
        try {
          // A job that fails wherever it starts is not worth waiting for a new address.
          pick = waitForPick(how.key, tried, hasNotStarted, end);
        } catch (LivelistException | IllegalStateException noOther) {
          throw failure;
        }
      } finally {
        held.close();
      }
    }
  }

  /** The next address, by the weights. It skips the ejected. */
  public Pick pick() throws InterruptedException {
    return pickNow(null);
  }

  /** The same address for the same key and list, in every language, unless that one is ejected. */
  public Pick pick(String key) throws InterruptedException {
    return pickNow(Objects.requireNonNull(key, "key must be text"));
  }

  /** Every address of one revision of the list. */
  public List<Pick> broadcast() throws InterruptedException {
    synchronized (LOCK) {
      waitForList(now() + WAIT);
      List<Pick> parts = new ArrayList<>();
      for (Stay stay : source.chooser.stays.values()) {
        source.chooser.hold(stay);
        parts.add(new Pick(source, stay, parts.size(), source.chooser.stays.size()));
      }
      if (parts.isEmpty()) {
        throw noAddress();
      }
      return parts;
    }
  }

  /**
   * Waits up to 10 s for the picks to be closed. It then tells the registry to stop counting this
   * picker, which takes at most a second more.
   */
  @Override
  public void close() {
    synchronized (LOCK) {
      isClosed = true;
      LOCK.notifyAll();
      try {
        try {
          Loop.waitUntil(source.chooser.picks::isEmpty, now() + WAIT);
        } finally {
          source.leave();
        }
      } catch (InterruptedException error) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private boolean isSettled() {
    return isClosed || source.phase() != Phase.STARTING && source.phase() != Phase.DOUBTED;
  }

  private void waitForList(long end) throws InterruptedException {
    Loop.waitUntil(this::isSettled, end);
    if (isClosed) {
      throw new IllegalStateException("the picker is closed");
    }
    if (source.phase() == Phase.STARTING || source.phase() == Phase.REFUSED) {
      throw source.problem;
    }
  }

  private NoAddress noAddress() {
    String belowCap = source.chooser.stays.isEmpty() ? "" : " below maxPicks";
    return new NoAddress(app + " has no address" + belowCap);
  }

  private Pick pickNow(String key) throws InterruptedException {
    synchronized (LOCK) {
      waitForList(now() + WAIT);
      Stay stay = source.chooser.choose(key, Collections.emptySet(), now());
      if (stay == null) {
        throw noAddress();
      }
      return new Pick(source, stay, 0, 1);
    }
  }

  private Pick waitForPick(String key, Set<Stay> tried, boolean awaitsNew, long end)
      throws InterruptedException {
    synchronized (LOCK) {
      while (true) {
        waitForList(end);
        Stay stay = source.chooser.choose(key, tried, now());
        if (stay != null) {
          tried.add(stay);
          return new Pick(source, stay, 0, 1);
        }
        if (now() >= end || !awaitsNew && tried.containsAll(source.chooser.stays.values())) {
          throw noAddress();
        }
        LOCK.wait(Math.max(end - now(), 1));
      }
    }
  }
}
