package livelist.spring;

import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;

/** Attaches the application's xxl-job executor to the registry that livelist.server names. */
@Configuration
@ConditionalOnClass(name = "com.xxl.job.core.executor.XxlJobExecutor")
@ConditionalOnProperty("livelist.server")
public class LivelistAutoConfiguration {
  @Bean
  static XxlJobAttacher livelistXxlJobAttacher(Environment environment) {
    return new XxlJobAttacher(environment);
  }
}
