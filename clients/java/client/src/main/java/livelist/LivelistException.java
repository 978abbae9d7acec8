package livelist;

import io.grpc.Metadata;
import io.grpc.Status;
import java.util.EnumSet;
import java.util.Set;

/** Any failure of the library. */
public class LivelistException extends RuntimeException {
  private static final long serialVersionUID = 1;
  private static final Metadata.Key<String> REFUSAL =
      Metadata.Key.of("livelist-refusal", Metadata.ASCII_STRING_MARSHALLER);
  private static final Set<Status.Code> FINAL =
      EnumSet.of(
          Status.Code.INVALID_ARGUMENT,
          Status.Code.FAILED_PRECONDITION,
          Status.Code.UNAUTHENTICATED,
          Status.Code.PERMISSION_DENIED);

  LivelistException(String message) {
    super(message);
  }

  /** A proxy's refusal has the same codes as the registry's, and may be gone in a second. */
  static LivelistException of(Throwable failure) {
    Status status = Status.fromThrowable(failure);
    Metadata trailers = Status.trailersFromThrowable(failure);
    String reason = trailers == null ? null : trailers.get(REFUSAL);
    if (reason != null && FINAL.contains(status.getCode())) {
      return new Refused(status.getDescription(), reason.equals("replaced"));
    }
    return new Unreachable((status.getCause() == null ? failure : status.getCause()).getMessage());
  }

  /** No server has answered. Registrations and pickers go on trying. */
  public static final class Unreachable extends LivelistException {
    private static final long serialVersionUID = 1;

    Unreachable(String message) {
      super(message);
    }
  }

  /** The registry has refused for good. */
  public static final class Refused extends LivelistException {
    private static final long serialVersionUID = 1;
    private final boolean replaced;

    Refused(String message, boolean replaced) {
      super(message);
      this.replaced = replaced;
    }

    /** Whether another process has taken the address. */
    public boolean isReplaced() {
      return replaced;
    }
  }

  /** The app's list is empty. */
  public static final class NoAddress extends LivelistException {
    private static final long serialVersionUID = 1;

    NoAddress(String app) {
      super(app + " has no address");
    }
  }
}
