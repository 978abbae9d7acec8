import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.executor.XxlJobExecutor;
import com.xxl.job.core.executor.impl.XxlJobSimpleExecutor;
import com.xxl.job.core.handler.annotation.XxlJob;
import java.lang.management.ManagementFactory;
import java.util.Collections;

/** An ordinary xxl-job executor. It takes the admins' URLs, its own port, its app and its token. */
public final class Executor {
  @XxlJob("sleep")
  public void sleep() throws InterruptedException {
    Thread.sleep(Long.parseLong(XxlJobHelper.getJobParam()));
  }

  static <T extends XxlJobExecutor> T configured(T executor, String[] args) {
    System.out.println("pid " + ManagementFactory.getRuntimeMXBean().getName());
    executor.setAdminAddresses(args[0]);
    executor.setIp("127.0.0.1");
    executor.setPort(Integer.parseInt(args[1]));
    executor.setAppname(args[2]);
    executor.setAccessToken(args[3]);
    executor.setLogPath("logs");
    return executor;
  }

  public static void main(String[] args) throws InterruptedException {
    XxlJobSimpleExecutor executor = configured(new XxlJobSimpleExecutor(), args);
    executor.setXxlJobBeanList(Collections.singletonList(new Executor()));
    Runtime.getRuntime().addShutdownHook(new Thread(executor::destroy));
    executor.start();
    Thread.currentThread().join();
  }
}
