package livelist;

import java.util.concurrent.atomic.AtomicBoolean;

/** An address for one job. A wait for it is not done until this is closed. */
public final class Pick implements AutoCloseable {
  private final Picker picker;
  private final String address;
  private final int index;
  private final int total;
  private final AtomicBoolean isHeld = new AtomicBoolean(true);

  Pick(Picker picker, String address, int index, int total) {
    this.picker = picker;
    this.address = address;
    this.index = index;
    this.total = total;
  }

  /** Where to send the job. */
  public String address() {
    return address;
  }

  /** Its part of a broadcast, from 0. */
  public int index() {
    return index;
  }

  /** How many parts that broadcast has. */
  public int total() {
    return total;
  }

  /** Says that the executor has answered. */
  @Override
  public void close() {
    if (isHeld.getAndSet(false)) {
      picker.release(address);
    }
  }
}
