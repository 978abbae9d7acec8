package shop;

import com.xxl.job.core.biz.model.ReturnT;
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
  public ReturnT<String> sleep(String millis) throws InterruptedException {
    Shop.work(millis);
    return ReturnT.SUCCESS;
  }
}
