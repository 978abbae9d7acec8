package livelist;

import io.grpc.Metadata;
import io.grpc.Status;

/** Any failure of the library. */
public class LivelistException extends RuntimeException {
  private static final long serialVersionUID = 1;
  private static final Metadata.Key<String> REFUSAL =
      Metadata.Key.of("livelist-refusal", Metadata.ASCII_STRING_MARSHALLER);

  LivelistException(String message) {
    super(message);
  }

  /** A proxy's refusal has the same codes as the registry's, and may be gone in a second. */
  static LivelistException of(Throwable failure) {
    Status status = Status.fromThrowable(failure);
    Metadata trailers = Status.trailersFromThrowable(failure);
    String reason = trailers == null ? null : trailers.get(REFUSAL);
    Status.Code code = status.getCode();
    boolean isOfToken =
        code == Status.Code.UNAUTHENTICATED || code == Status.Code.PERMISSION_DENIED;
    boolean isOfRequest =
        code == Status.Code.INVALID_ARGUMENT || code == Status.Code.FAILED_PRECONDITION;
    if (reason != null && (isOfToken || isOfRequest)) {
      return new Refused(status.getDescription(), reason.equals("replaced"), isOfToken);
    }
    Throwable cause = status.getCause() == null ? failure : status.getCause();
    return new Unreachable(cause.getMessage() == null ? cause.toString() : cause.getMessage());
  }

  /**
   * Makes the refusal of a token that has worked before an ordinary failure, since tokens get
   * restored.
   */
  LivelistException afterItHasWorked() {
    return this instanceof Refused && ((Refused) this).isOfToken
        ? new Unreachable(getMessage())
        : this;
  }

  /** Whether no answer has come in time, as when the server is frozen. */
  boolean isSilence() {
    return this instanceof Unreachable && ((Unreachable) this).isSilence;
  }

  /** No server has answered. Registrations and pickers go on trying. */
  public static final class Unreachable extends LivelistException {
    private static final long serialVersionUID = 1;

    private boolean isSilence;

    Unreachable(String message) {
      super(message);
    }

    static Unreachable silence() {
      Unreachable error = new Unreachable("the server has fallen silent");
      error.isSilence = true;
      return error;
    }
  }

  /** The registry has refused for good. */
  public static final class Refused extends LivelistException {
    private static final long serialVersionUID = 1;
    private final boolean replaced;
    private final boolean isOfToken;

    Refused(String message, boolean replaced, boolean isOfToken) {
      super(message);
      this.replaced = replaced;
      this.isOfToken = isOfToken;
    }

    /** Whether another process has taken the address. */
    public boolean isReplaced() {
      return replaced;
    }
  }

  /** The app's list is empty, or its addresses are at their cap. */
  public static final class NoAddress extends LivelistException {
    private static final long serialVersionUID = 1;

    NoAddress(String message) {
      super(message);
    }
  }
}
