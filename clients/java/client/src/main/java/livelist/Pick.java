package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.now;

/** An address for one job. A wait for it is not done until this is closed. */
public final class Pick implements AutoCloseable {
  private final Source source;
  private final Stay stay;
  private final Endpoint endpoint;
  private final int index;
  private final int total;
  private boolean isHeld = true;

  Pick(Source source, Stay stay, int index, int total) {
    this.source = source;
    this.stay = stay;
    this.index = index;
    this.total = total;
    endpoint = stay.endpoint;
  }

  /** Where to send the job. */
  public String address() {
    return endpoint.address();
  }

  /** The address with its weight and labels, as they were when it was picked. */
  public Endpoint endpoint() {
    return endpoint;
  }

  /** Its part of a broadcast, from 0. */
  public int index() {
    return index;
  }

  /** How many parts that broadcast has. */
  public int total() {
    return total;
  }

  /** Closes it, and tells what came of its job. Five failures in a row eject the address. */
  public void report(boolean succeeded) {
    synchronized (LOCK) {
      if (isHeld) {
        source.chooser.report(stay, succeeded, now());
      }
      close();
    }
  }

  /** Says that the executor has answered. */
  @Override
  public void close() {
    synchronized (LOCK) {
      if (isHeld) {
        isHeld = false;
        source.release(address());
      }
    }
  }
}
