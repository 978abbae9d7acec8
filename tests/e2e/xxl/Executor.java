import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.executor.impl.XxlJobSimpleExecutor;
import com.xxl.job.core.handler.annotation.XxlJob;
import java.util.List;

/** An ordinary xxl-job executor. It takes the admins' URLs, its own port, its app and its token. */
public final class Executor {
  @XxlJob("sleep")
  public void sleep() throws InterruptedException {
    Thread.sleep(Long.parseLong(XxlJobHelper.getJobParam()));
  }

  public static void main(String[] args) throws InterruptedException {
    XxlJobSimpleExecutor executor = new XxlJobSimpleExecutor();
    executor.setAdminAddresses(args[0]);
    executor.setIp("127.0.0.1");
    executor.setPort(Integer.parseInt(args[1]));
    executor.setAppname(args[2]);
    executor.setAccessToken(args[3]);
    executor.setLogPath("logs");
    executor.setXxlJobBeanList(List.of(new Executor()));
    Runtime.getRuntime().addShutdownHook(new Thread(executor::destroy));
    System.out.println("pid " + ProcessHandle.current().pid());
    executor.start();
    Thread.currentThread().join();
  }
}
