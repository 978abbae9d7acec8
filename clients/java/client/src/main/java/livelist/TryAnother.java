package livelist;

/** A job throws this to say that it has not started, and may go to another address. */
public final class TryAnother extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The reason is for the caller who gets it, if no other address takes the job. */
  public TryAnother(String reason) {
    super(reason);
  }
}
