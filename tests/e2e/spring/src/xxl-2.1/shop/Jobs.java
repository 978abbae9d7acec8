package shop;

import com.xxl.job.core.executor.impl.XxlJobSpringExecutor;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

@Configuration
class Jobs {
  @Bean
  @ConfigurationProperties("xxl")
  XxlJobSpringExecutor executor() {
    return new XxlJobSpringExecutor();
  }
}
