package livelist.spring;

import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Makes threads for the calls that the application must never wait for. */
final class Background {
  private Background() {}

  /** It runs its tasks in order. It ends while it has none, and holds up no exit. */
  static ScheduledExecutorService thread() {
    CustomizableThreadFactory daemons = new CustomizableThreadFactory("livelist-starter-");
    daemons.setDaemon(true);
    ScheduledThreadPoolExecutor thread = new ScheduledThreadPoolExecutor(1, daemons);
    thread.setKeepAliveTime(5, TimeUnit.SECONDS);
    thread.allowCoreThreadTimeOut(true);
    return thread;
  }
}
