package livelist;

/** One stay of an address on the list. One that has left and is back may be a new process. */
final class Stay {
  private static final long FIRST_EJECTION = 10_000;

  /** After this long without an ejection, an address's next one is the shortest again. */
  private static final long LONGEST_EJECTION = 300_000;

  Endpoint endpoint;
  long picks;
  long retries;
  long failures;
  long ejections;
  long failuresInARow;
  long ejectedUntil = Long.MIN_VALUE;
  private long ejectedFor;

  boolean isEjected(long now) {
    return now < ejectedUntil;
  }

  /** Ejects the address, and returns for how long. */
  long eject(long now) {
    boolean isAgain = now < ejectedUntil + LONGEST_EJECTION;
    ejectedFor = isAgain ? Math.min(2 * ejectedFor, LONGEST_EJECTION) : FIRST_EJECTION;
    ejectedUntil = now + ejectedFor;
    ejections++;
    return ejectedFor;
  }
}
