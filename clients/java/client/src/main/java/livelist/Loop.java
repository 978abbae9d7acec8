package livelist;

import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.nio.NioIoHandler;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.logging.Level;
import java.util.logging.Logger;

/** The few threads of the library, and the lock that guards all its state. Times are in ms. */
final class Loop {
  static final Logger LOG = Logger.getLogger("livelist");
  static final Object LOCK = new Object();
  static final long NEVER = Long.MAX_VALUE / 2;

  private static final long IDLE = 5000;
  private static final ThreadFactory DAEMONS =
      work -> {
        Thread thread = new Thread(work, "livelist");
        thread.setDaemon(true);
        return thread;
      };
  private static final ScheduledThreadPoolExecutor TIMERS =
      new ScheduledThreadPoolExecutor(1, DAEMONS);

  // These are for work that may block.
  static final ExecutorService CALLBACKS = workers(1);
  static final ExecutorService LOOKUPS = workers(2);
  static final ExecutorService CHECKS = workers(2);

  private static EventLoopGroup network;
  private static int networkUsers;

  static {
    TIMERS.setRemoveOnCancelPolicy(true);
    TIMERS.setKeepAliveTime(IDLE, TimeUnit.MILLISECONDS);
    TIMERS.allowCoreThreadTimeOut(true);
  }

  private Loop() {}

  private static ExecutorService workers(int count) {
    ThreadPoolExecutor pool =
        new ThreadPoolExecutor(
            count, count, IDLE, TimeUnit.MILLISECONDS, new LinkedBlockingQueue<>(), DAEMONS);
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  /** The one thread of all connections. It ends with the last that is released. */
  static EventLoopGroup useNetwork() {
    if (networkUsers++ == 0) {
      network = new MultiThreadIoEventLoopGroup(1, DAEMONS, NioIoHandler.newFactory());
    }
    return network;
  }

  static void releaseNetwork() {
    if (--networkUsers == 0) {
      network.shutdownGracefully();
    }
  }

  static long now() {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime());
  }

  /** Work that runs once, under the lock, unless it has been cancelled under the lock. */
  static final class Timer {
    private Runnable work;
    private Future<?> future;

    boolean isSet() {
      return work != null;
    }

    /** It replaces any work that was set. */
    void set(long delay, Runnable next) {
      cancel();
      // A new object, by which a firing that comes too late is told from this one.
      Runnable own = next::run;
      work = own;
      Runnable fire =
          () -> {
            if (work == own) {
              work = null;
              own.run();
            }
          };
      future = TIMERS.schedule(() -> runLocked(fire), delay, TimeUnit.MILLISECONDS);
    }

    void cancel() {
      if (work != null) {
        work = null;
        future.cancel(false);
      }
    }
  }

  /** Runs work under the lock, in the order of the calls. */
  static void soon(Runnable work) {
    TIMERS.execute(() -> runLocked(work));
  }

  private static void runLocked(Runnable work) {
    synchronized (LOCK) {
      runLogged(work);
    }
  }

  static void runLogged(Runnable work) {
    try {
      work.run();
    } catch (RuntimeException error) {
      LOG.log(Level.WARNING, "a callback has failed", error);
    }
  }

  /** It needs the lock, and lets go of it while it waits. */
  static void waitUntil(BooleanSupplier holds, long end) throws InterruptedException {
    while (!holds.getAsBoolean() && now() < end) {
      LOCK.wait(Math.max(end - now(), 1));
    }
  }
}
