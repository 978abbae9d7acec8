package shop;

import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.executor.impl.XxlJobSpringExecutor;
import com.xxl.job.core.handler.annotation.XxlJob;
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

  @XxlJob("sleep")
  public void sleep() throws InterruptedException {
    Shop.work(XxlJobHelper.getJobParam());
  }
}
