import com.xxl.job.core.executor.impl.XxlJobSpringExecutor;
import org.springframework.boot.ApplicationArguments;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;

/**
 * The same executor on Spring Boot. It has no code of livelist's, only the starter on its class
 * path.
 */
@EnableAutoConfiguration
public class SpringExecutor {
  @Bean
  XxlJobSpringExecutor executor(ApplicationArguments arguments) {
    return Executor.configured(new XxlJobSpringExecutor(), arguments.getSourceArgs());
  }

  @Bean
  Executor jobs() {
    return new Executor();
  }

  public static void main(String[] args) throws InterruptedException {
    SpringApplication.run(SpringExecutor.class, args);
    Thread.currentThread().join();
  }
}
