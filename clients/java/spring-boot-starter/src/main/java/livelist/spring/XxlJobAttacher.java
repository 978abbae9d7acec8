package livelist.spring;

import com.xxl.job.core.executor.XxlJobExecutor;
import com.xxl.job.core.thread.JobThread;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import livelist.Client;
import livelist.Executor;
import livelist.LivelistException;
import livelist.Registration;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.SmartLifecycle;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;

/**
 * Attaches an xxl-job executor once it listens. At shutdown it waits until the schedulers have let
 * go and the jobs in hand have finished, since xxl-job kills those.
 *
 * <p>A post-processor is destroyed after the executor, whose last heartbeat would otherwise list it
 * again.
 */
final class XxlJobAttacher implements BeanPostProcessor, SmartLifecycle, DisposableBean {
  private static final Log LOG = LogFactory.getLog(XxlJobAttacher.class);
  private static final int FIRST_PORT = 9999;

  private final Environment environment;
  private final Binder properties;
  private final Client client;
  private Executor executor;
  private int port;
  private volatile Registration registration;
  private volatile boolean isRunning;

  XxlJobAttacher(Environment environment) {
    this.environment = environment;
    properties = Binder.get(environment);
    client =
        Client.builder()
            .servers(text("server"))
            .token(text("token"))
            .ca(text("ca"))
            .identity(text("cert"), text("key"))
            .group("EXECUTOR")
            .build();
  }

  private String text(String name) {
    return environment.getProperty("livelist." + name);
  }

  private Duration time(String name, Duration otherwise) {
    return properties.bind("livelist." + name, Duration.class).orElse(otherwise);
  }

  /**
   * xxl-job keeps to itself the address and port that it works out, so those are settled here
   * first.
   */
  @Override
  public Object postProcessBeforeInitialization(Object bean, String name) {
    if (!(bean instanceof XxlJobExecutor)) {
      return bean;
    }
    DirectFieldAccessor fields = new DirectFieldAccessor(bean);
    if (fields.isReadableProperty("enabled")
        && Boolean.FALSE.equals(fields.getPropertyValue("enabled"))) {
      return bean;
    }
    port = (Integer) fields.getPropertyValue("port");
    port = port > 0 ? port : freePort();
    String ip = (String) fields.getPropertyValue("ip");
    String address = (String) fields.getPropertyValue("address");
    if (!StringUtils.hasText(address)) {
      address =
          "http://"
              + (StringUtils.hasText(ip) ? ip.trim() + ":" + port : client.ownAddress(port))
              + "/";
    }
    ((XxlJobExecutor) bean).setPort(port);
    ((XxlJobExecutor) bean).setAddress(address);
    String app =
        (String)
            fields.getPropertyValue(fields.isReadableProperty("appname") ? "appname" : "appName");
    // An executor with no app's name does not register, and serves a manual group.
    if (StringUtils.hasText(app)) {
      executor =
          Executor.at(app, address)
              .weight(properties.bind("livelist.weight", Integer.class).orElse(100))
              .warmUp(time("warm-up", Duration.ZERO));
      properties
          .bind("livelist.labels", Bindable.mapOf(String.class, String.class))
          .ifBound(labels -> labels.forEach(executor::label));
    }
    return bean;
  }

  private static int freePort() {
    for (int port = FIRST_PORT; ; port++) {
      try (ServerSocket probe = new ServerSocket(port)) {
        return probe.getLocalPort();
      } catch (IOException taken) {
        LOG.debug("port " + port + " is taken");
      }
    }
  }

  private boolean listens() {
    try (Socket probe = new Socket(InetAddress.getLoopbackAddress(), port)) {
      return probe.isConnected();
    } catch (IOException error) {
      return false;
    }
  }

  private static boolean isIdle() {
    return Thread.getAllStackTraces().keySet().stream()
        .noneMatch(
            thread -> thread instanceof JobThread && ((JobThread) thread).isRunningOrHasQueue());
  }

  private static boolean await(BooleanSupplier holds, Duration limit) {
    long end = System.nanoTime() + limit.toNanos();
    try {
      while (!holds.getAsBoolean() && System.nanoTime() - end < 0) {
        Thread.sleep(100);
      }
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    }
    return holds.getAsBoolean();
  }

  @Override
  public void start() {
    if (executor == null) {
      LOG.warn("livelist.server is set, and there is no xxl-job executor to attach");
      return;
    }
    if (!await(this::listens, Duration.ofSeconds(30))) {
      throw new IllegalStateException("the xxl-job executor does not listen on port " + port);
    }
    destroy();
    registration = client.attach(executor);
    isRunning = true;
  }

  @Override
  public void stop() {
    isRunning = false;
    try {
      if (!registration.stopAndWait(time("stop-wait", Registration.DEFAULT_WAIT))) {
        LOG.warn("jobs may still come, since a scheduler has not let go");
      }
    } catch (LivelistException error) {
      LOG.warn("jobs may still come: " + error.getMessage());
    }
    if (!await(XxlJobAttacher::isIdle, time("jobs-wait", Duration.ofMinutes(10)))) {
      LOG.warn("jobs are still running after livelist.jobs-wait");
    }
  }

  @Override
  public boolean isRunning() {
    return isRunning;
  }

  @Override
  public void destroy() {
    if (registration != null) {
      registration.deregister();
    }
  }
}
