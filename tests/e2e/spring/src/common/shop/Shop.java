package shop;

import java.io.File;
import java.lang.management.ManagementFactory;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.ReadinessState;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;

/** Its runner takes shop.runner-millis. It refuses traffic while the file shop.refusal exists. */
@SpringBootApplication
public class Shop {
  private static volatile boolean hasRun;

  @Bean
  ApplicationRunner slowRunner(Environment environment) {
    return arguments -> {
      System.out.println("the runner begins");
      Thread.sleep(environment.getProperty("shop.runner-millis", Long.class, 0L));
      hasRun = true;
    };
  }

  /** A job that comes early fails. */
  static void work(String millis) throws InterruptedException {
    if (!hasRun) {
      throw new IllegalStateException("a job has come early");
    }
    Thread.sleep(Long.parseLong(millis));
  }

  public static void main(String[] args) throws InterruptedException {
    System.out.println("pid " + ManagementFactory.getRuntimeMXBean().getName());
    ConfigurableApplicationContext context = SpringApplication.run(Shop.class, args);
    File refusal = new File(context.getEnvironment().getProperty("shop.refusal", "refusal"));
    System.out.println("the shop is open");
    boolean refuses = false;
    while (true) {
      Thread.sleep(50);
      if (refusal.exists() != refuses) {
        refuses = !refuses;
        AvailabilityChangeEvent.publish(
            context, refuses ? ReadinessState.REFUSING_TRAFFIC : ReadinessState.ACCEPTING_TRAFFIC);
      }
    }
  }
}
