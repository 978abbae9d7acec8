package livelist.spring;

import com.xxl.job.core.executor.XxlJobExecutor;
import com.xxl.job.core.thread.JobThread;
import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import livelist.Client;
import livelist.Executor;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.util.StringUtils;

/** The application's xxl-job executor. */
final class XxlJobWorkload implements Workload {
  private static final Log LOG = LogFactory.getLog(XxlJobWorkload.class);

  /** The admin rebuilds its lists every 30 s, and that takes a moment. */
  private static final Duration SWEEP = Duration.ofSeconds(35);

  /** The executor binds its port on a thread of its own, soon after its start. */
  private static final Duration BINDS_WITHIN = Duration.ofSeconds(5);

  private static final int PROBE_MILLIS = 1000;

  private final String app;
  private final String address;
  private final int port;

  /** If it is false, whoever accepts on the port may be another process. */
  private final boolean isOwnPort;

  private final Heartbeats heartbeats;

  /** It is empty for an executor that does not register. */
  static Optional<Workload> of(Object bean, Client client)
      throws ReflectiveOperationException, InterruptedException {
    DirectFieldAccessor fields = new DirectFieldAccessor(bean);
    if (!fields.isReadableProperty("address")) {
      throw new IllegalStateException("the starter needs xxl-job-core 2.2 or later");
    }
    boolean isDisabled =
        fields.isReadableProperty("enabled")
            && Boolean.FALSE.equals(fields.getPropertyValue("enabled"));
    // An executor with no appname serves a manual group.
    if (isDisabled || text(fields, "appname").isEmpty()) {
      return Optional.empty();
    }
    return Optional.of(new XxlJobWorkload((XxlJobExecutor) bean, fields, client));
  }

  /**
   * xxl-job keeps to itself the address and port that it works out, so those are settled here. The
   * executor is changed only when nothing more can fail.
   */
  private XxlJobWorkload(XxlJobExecutor executor, DirectFieldAccessor fields, Client client)
      throws ReflectiveOperationException, InterruptedException {
    // Some applications start it by hand, before Spring sees it.
    boolean isStarted = fields.getPropertyValue("embedServer") != null;
    int givenPort = (Integer) fields.getPropertyValue("port");
    if (isStarted && givenPort <= 0) {
      throw new IllegalStateException("it was started by hand, on a port that it keeps to itself");
    }
    app = text(fields, "appname");
    port = givenPort > 0 ? givenPort : XxlJobAddress.freePort();
    isOwnPort = isStarted || XxlJobAddress.isFree(port);
    String givenAddress = text(fields, "address");
    address =
        givenAddress.isEmpty()
            ? "http://" + ip(fields, isStarted, client) + ":" + port + "/"
            : givenAddress;

    Field adminClients = XxlJobExecutor.class.getDeclaredField("adminBizList");
    adminClients.setAccessible(true);
    heartbeats = new Heartbeats(adminClients, app, address);
    if (!text(fields, "adminAddresses").isEmpty()) {
      if (isStarted) {
        heartbeats.addAll((List<?>) adminClients.get(executor));
      }
      adminClients.set(executor, heartbeats);
    }
    executor.setPort(port);
    executor.setAddress(address);
  }

  private static String text(DirectFieldAccessor fields, String name) {
    String value = (String) fields.getPropertyValue(name);
    return StringUtils.hasText(value) ? value.trim() : "";
  }

  private static String ip(DirectFieldAccessor fields, boolean isStarted, Client client)
      throws ReflectiveOperationException, InterruptedException {
    String given = text(fields, "ip");
    if (!given.isEmpty()) {
      return given;
    }
    Optional<String> own = isStarted ? Optional.empty() : XxlJobAddress.ipTowardsLivelist(client);
    if (own.isPresent()) {
      return own.get();
    }
    return XxlJobAddress.xxlJobsOwnIp(XxlJobExecutor.class.getClassLoader());
  }

  @Override
  public String app() {
    return app;
  }

  @Override
  public Executor executor() {
    try {
      new Deadline(BINDS_WITHIN).awaitSteady(this::listens);
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    }
    if (!listens()) {
      throw new IllegalStateException("the xxl-job executor does not listen on port " + port);
    }
    return Executor.at(app, address);
  }

  private boolean listens() {
    return heartbeats.hasBeaten() || isOwnPort && portAccepts();
  }

  private boolean portAccepts() {
    try (Socket probe = new Socket(Proxy.NO_PROXY)) {
      probe.connect(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), PROBE_MILLIS);
      return true;
    } catch (IOException error) {
      return false;
    }
  }

  @Override
  public Duration stopWithoutLivelist() {
    return SWEEP;
  }

  @Override
  public void setServing(boolean isServing) {
    heartbeats.setServing(isServing);
  }

  @Override
  public void leaveDirectly() {
    heartbeats.leave();
  }

  /** xxl-job would kill them. A job shows neither as queued nor as running just as it begins. */
  @Override
  public void finishJobs(Duration limit) throws InterruptedException {
    if (hasJobs()) {
      LOG.info("waiting for the xxl-job jobs in hand to finish");
    }
    if (!new Deadline(limit).awaitSteady(() -> !hasJobs())) {
      LOG.warn("jobs are still running after livelist.jobs-wait");
    }
  }

  private static boolean hasJobs() {
    return Thread.getAllStackTraces().keySet().stream()
        .anyMatch(
            thread -> thread instanceof JobThread && ((JobThread) thread).isRunningOrHasQueue());
  }
}
