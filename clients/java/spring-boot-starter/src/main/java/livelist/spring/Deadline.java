package livelist.spring;

import java.time.Duration;
import java.util.function.BooleanSupplier;

/** The moment at which a wait ends. */
final class Deadline {
  private static final long LOOK_EVERY_MILLIS = 100;

  private final long nanos;

  Deadline(Duration fromNow) {
    nanos = System.nanoTime() + fromNow.toNanos();
  }

  Duration left() {
    return Duration.ofNanos(Math.max(nanos - System.nanoTime(), 0));
  }

  Deadline orEarlier(Deadline other) {
    return nanos - other.nanos < 0 ? this : other;
  }

  void sleep() throws InterruptedException {
    Thread.sleep(left().toMillis());
  }

  /** True once something holds at two looks in a row. At the deadline, the last look decides. */
  boolean awaitSteady(BooleanSupplier condition) throws InterruptedException {
    boolean heldBefore = false;
    while (true) {
      boolean holds = condition.getAsBoolean();
      if (holds && heldBefore || left().isZero()) {
        return holds;
      }
      heldBefore = holds;
      Thread.sleep(LOOK_EVERY_MILLIS);
    }
  }
}
