package livelist.spring;

import java.time.Duration;
import livelist.Executor;

/** A part of the application that takes jobs: xxl-job's executor, or the web server. */
interface Workload {
  String app();

  /** What to attach. It may block, and throws until there is something that can be attached. */
  Executor executor();

  /** How long a stop takes when livelist does not answer. */
  Duration stopWithoutLivelist();

  /** Starts or ends what it does by itself to get jobs. It does not block. */
  default void setServing(boolean isServing) {}

  /** Leaves the schedulers that it can reach without livelist. It does not block. */
  default void leaveDirectly() {}

  /** Waits for the jobs in hand, where nothing else would. */
  default void finishJobs(Duration limit) throws InterruptedException {}
}
