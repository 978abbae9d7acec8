package livelist;

import java.time.Duration;

/** How {@link Picker#run(Run, Job)} runs a job. It is never changed, so jobs may share one. */
public final class Run {
  /** It has no key, is not safe to repeat, and waits for up to 10 s. */
  public static final Run DEFAULT = new Run(null, false, 10_000);

  final String key;
  final boolean isIdempotent;
  final long timeoutMillis;

  private Run(String key, boolean isIdempotent, long timeoutMillis) {
    this.key = key;
    this.isIdempotent = isIdempotent;
    this.timeoutMillis = timeoutMillis;
  }

  /** As {@link Picker#pick(String)}. A further try goes to the key's next address. */
  public Run byKey(String key) {
    return new Run(key, isIdempotent, timeoutMillis);
  }

  /**
   * Says that the job is safe to repeat, so that it goes to another address after any exception.
   */
  public Run idempotent() {
    return new Run(key, true, timeoutMillis);
  }

  /** For how long after the call it may wait for an address. It does not limit the job. */
  public Run timeout(Duration time) {
    return new Run(key, isIdempotent, Arguments.millis("timeout", time, 0, Arguments.DAY));
  }
}
