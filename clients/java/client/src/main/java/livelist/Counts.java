package livelist;

/** What a picker has done with an address, since that last joined the list. */
public final class Counts {
  private final long picks;
  private final long retries;
  private final long failures;
  private final long ejections;
  private final int busy;
  private final boolean isEjected;

  Counts(Stay stay, int busy, long now) {
    picks = stay.picks;
    retries = stay.retries;
    failures = stay.failures;
    ejections = stay.ejections;
    this.busy = busy;
    isEjected = stay.isEjected(now);
  }

  /** How often it was handed out, for a job or by a pick. */
  public long picks() {
    return picks;
  }

  /** How many of those picks were for a job that had failed at another address. */
  public long retries() {
    return retries;
  }

  /** The jobs and picks that have failed there. */
  public long failures() {
    return failures;
  }

  /** How often it was ejected. */
  public long ejections() {
    return ejections;
  }

  /** The picks that are held now. */
  public int busy() {
    return busy;
  }

  /** Whether it is ejected now. */
  public boolean isEjected() {
    return isEjected;
  }
}
