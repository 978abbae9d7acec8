package livelist.spring;

import static java.util.stream.Collectors.toList;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.SmartApplicationListener;
import org.springframework.core.Ordered;
import org.springframework.util.StringUtils;

/** Finds the application's workloads, and has their listings follow its life. */
final class Listings implements BeanPostProcessor, SmartApplicationListener, DisposableBean {
  private static final Log LOG = LogFactory.getLog(Listings.class);
  private static final String XXL_JOB_EXECUTOR = "com.xxl.job.core.executor.XxlJobExecutor";

  final Settings settings;
  private final ApplicationContext context;
  private final List<Listing> listings = new CopyOnWriteArrayList<>();
  private boolean hasStarted;
  private boolean isReady;

  Listings(ApplicationContext context, Settings settings) {
    this.context = context;
    this.settings = settings;
  }

  /** The class is told by its name, since the application may not have xxl-job. */
  @Override
  public Object postProcessBeforeInitialization(Object bean, String name) {
    for (Class<?> type = bean.getClass(); type != null; type = type.getSuperclass()) {
      if (type.getName().equals(XXL_JOB_EXECUTOR)) {
        add("the xxl-job executor", () -> XxlJobWorkload.of(bean, settings.client));
      }
    }
    return bean;
  }

  /** A workload that the starter cannot serve runs as it would without the starter. */
  private void add(String name, Callable<Optional<Workload>> finder) {
    try {
      finder.call().ifPresent(workload -> add(new Listing(workload, settings)));
    } catch (Exception | LinkageError error) {
      LOG.error(name + " runs without livelist: " + error.getMessage());
    }
  }

  private synchronized void add(Listing listing) {
    listings.add(listing);
    // A lazy bean is made after the start.
    if (hasStarted) {
      listing.start();
      listing.setReady(isReady);
    }
  }

  /** Spring's own task executors refuse work once they hear of the close, so this hears first. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public boolean supportsEventType(Class<? extends ApplicationEvent> type) {
    return type == ContextRefreshedEvent.class
        || type == ContextClosedEvent.class
        || AvailabilityChangeEvent.class.isAssignableFrom(type);
  }

  /**
   * From Spring 6.1, this keeps a multicaster with threads from closing the context under a stop.
   */
  public boolean supportsAsyncExecution() {
    return false;
  }

  @Override
  public void onApplicationEvent(ApplicationEvent event) {
    // A child context, such as that of Actuator's own port, passes its events up.
    if (event.getSource() instanceof ApplicationContext && event.getSource() != context) {
      return;
    }
    if (event instanceof ContextRefreshedEvent) {
      start();
    } else if (event instanceof ContextClosedEvent) {
      stop();
    } else if (settings.properties.isFollowReadiness()) {
      Object state = ((AvailabilityChangeEvent<?>) event).getState();
      if (state instanceof ReadinessState) {
        setReady(state == ReadinessState.ACCEPTING_TRAFFIC);
      }
    }
  }

  private synchronized void start() {
    if (hasStarted) {
      return;
    }
    if (StringUtils.hasText(settings.properties.getApp())) {
      add("livelist.app", () -> Optional.of(new WebServer(settings, context.getEnvironment())));
    }
    if (listings.isEmpty()) {
      LOG.info("nothing is attached to livelist: there is no xxl-job executor or livelist.app");
    }
    hasStarted = true;
    listings.forEach(Listing::start);
    setReady(isReady || !settings.properties.isFollowReadiness());
  }

  private synchronized void setReady(boolean ready) {
    isReady = ready;
    listings.forEach(listing -> listing.setReady(ready));
  }

  /**
   * The close is announced before the web server's graceful shutdown, and before any bean's end.
   */
  private void stop() {
    listings.forEach(Listing::beginStop);
    try {
      for (Listing listing : listings) {
        listing.finishStop();
      }
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    }
    destroy();
  }

  @Override
  public void destroy() {
    listings.forEach(Listing::close);
  }

  Map<String, Object> details() {
    Object each = listings.stream().map(Listing::details).collect(toList());
    return Collections.singletonMap("registrations", each);
  }
}
