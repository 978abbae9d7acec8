package livelist.spring;

import livelist.Client;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Attaches the application to the registry that livelist.server names. */
@Configuration(proxyBeanMethods = false)
@Conditional(LivelistAutoConfiguration.IsOn.class)
public class LivelistAutoConfiguration {
  @Bean
  static Listings livelistListings(ApplicationContext context) {
    LibraryLog.connect();
    return new Listings(context, new Settings(context.getEnvironment()));
  }

  @Bean
  @ConditionalOnMissingBean
  Client livelistClient(Listings listings) {
    return listings.settings.client;
  }

  @Bean
  @ConditionalOnClass(name = HealthIndicatorFactory.BEFORE_BOOT_4 + "HealthIndicator")
  HealthIndicatorFactory livelistHealthIndicator(Listings listings) throws ClassNotFoundException {
    return new HealthIndicatorFactory(HealthIndicatorFactory.BEFORE_BOOT_4, listings);
  }

  /** Actuator shows it under the same name, since it cuts off either ending. */
  @Bean
  @ConditionalOnClass(name = HealthIndicatorFactory.SINCE_BOOT_4 + "HealthIndicator")
  HealthIndicatorFactory livelistHealthContributor(Listings listings)
      throws ClassNotFoundException {
    return new HealthIndicatorFactory(HealthIndicatorFactory.SINCE_BOOT_4, listings);
  }

  static final class IsOn implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
      return Settings.isOn(context.getEnvironment());
    }
  }
}
