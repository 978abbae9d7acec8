package livelist;

import java.io.IOException;
import java.net.ConnectException;
import java.net.NoRouteToHostException;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.nio.channels.UnresolvedAddressException;
import java.util.Arrays;

/** Tells from a job's exception whether the job may have reached its executor. */
final class Failures {
  private static final int DEEPEST_CAUSE = 10;

  private Failures() {}

  static boolean hasNotStarted(Throwable failure) {
    boolean madeNoConnection = false;
    Throwable cause = failure;
    for (int depth = 0; cause != null && depth < DEEPEST_CAUSE; depth++) {
      if (cause instanceof TryAnother) {
        return true;
      }
      if (followsAnEarlierTry(cause)) {
        return false;
      }
      madeNoConnection |= isOfConnecting(cause);
      cause = cause.getCause();
    }
    return madeNoConnection;
  }

  /** The JDK, OkHttp, Apache's client, Netty and gRPC all have one of these among their causes. */
  private static boolean isOfConnecting(Throwable cause) {
    return cause instanceof ConnectException
        || cause instanceof UnknownHostException
        || cause instanceof NoRouteToHostException
        || cause instanceof UnresolvedAddressException
        || cause.getClass().getSimpleName().endsWith("ConnectTimeoutException")
        || cause instanceof SocketTimeoutException
            && "connect timed out".equalsIgnoreCase(cause.getMessage());
  }

  /**
   * HttpURLConnection and OkHttp send a request again by themselves when the executor dies with it.
   * The refusal that follows then hides a job that has started. The first does so from the method
   * that reads the reply, and the second keeps the earlier failures as suppressed ones.
   */
  private static boolean followsAnEarlierTry(Throwable cause) {
    return Arrays.stream(cause.getStackTrace()).anyMatch(Failures::readsAReply)
        || isOfConnecting(cause)
            && Arrays.stream(cause.getSuppressed())
                .anyMatch(earlier -> earlier instanceof IOException && !isOfConnecting(earlier));
  }

  private static boolean readsAReply(StackTraceElement frame) {
    return frame.getClassName().equals("sun.net.www.http.HttpClient")
        && frame.getMethodName().startsWith("parseHTTP");
  }
}
