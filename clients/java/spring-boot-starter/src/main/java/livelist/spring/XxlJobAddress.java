package livelist.spring;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import livelist.Client;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.ClassUtils;

/** Works out the port and IP address of an executor that is given none. */
final class XxlJobAddress {
  private static final Log LOG = LogFactory.getLog(XxlJobAddress.class);
  private static final int FIRST_PORT = 9999;
  private static final long LOOKUP_SECONDS = 2;
  private static final String IP_UTIL = "com.xxl.job.core.util.IpUtil";

  /** Newer versions of xxl-job use this in its place. */
  private static final String IP_TOOL = "com.xxl.tool.http.IPTool";

  private XxlJobAddress() {}

  static boolean isFree(int port) {
    try (ServerSocket probe = new ServerSocket(port)) {
      return probe.isBound();
    } catch (IOException taken) {
      return false;
    }
  }

  static int freePort() {
    int port = FIRST_PORT;
    while (!isFree(port)) {
      port++;
    }
    return port;
  }

  /** The one by which livelist is reached. It is empty if that is a loopback one, or is unknown. */
  static Optional<String> ipTowardsLivelist(Client client) throws InterruptedException {
    try {
      String address =
          Background.thread()
              .submit(() -> client.ownAddress(FIRST_PORT))
              .get(LOOKUP_SECONDS, TimeUnit.SECONDS);
      String ip = address.substring(0, address.lastIndexOf(':'));
      if (!InetAddress.getByName(ip).isLoopbackAddress()) {
        return Optional.of(ip);
      }
    } catch (ExecutionException | TimeoutException | IOException error) {
      LOG.debug("cannot tell the route to livelist", error);
    }
    LOG.info("xxl-job chooses the executor's IP address, since the route to livelist shows none");
    return Optional.empty();
  }

  /** The one that the executor would have without the starter. */
  static String xxlJobsOwnIp(ClassLoader loader) throws ReflectiveOperationException {
    String helper = ClassUtils.isPresent(IP_UTIL, loader) ? IP_UTIL : IP_TOOL;
    return (String) loader.loadClass(helper).getMethod("getIp").invoke(null);
  }
}
