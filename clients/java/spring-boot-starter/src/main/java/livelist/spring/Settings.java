package livelist.spring;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import livelist.Client;
import livelist.Executor;
import org.springframework.boot.context.properties.bind.BindContext;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationProperty;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;

/** Binds the properties and checks them, so that a mistake shows at the start. */
final class Settings {
  private static final Duration LONGEST_STOP_WAIT = Duration.ofHours(1);
  private static final Duration LONGEST_JOBS_WAIT = Duration.ofDays(365);

  /** YAML gives a key with nothing under it as empty text, which Spring cannot bind to a map. */
  private static final BindHandler BLANK_IS_UNSET =
      new BindHandler() {
        @Override
        public Object onFailure(
            ConfigurationPropertyName name,
            Bindable<?> target,
            BindContext context,
            Exception error)
            throws Exception {
          ConfigurationProperty property = context.getConfigurationProperty();
          if (property == null || StringUtils.hasText(property.getValue().toString())) {
            throw error;
          }
          return null;
        }
      };

  final LivelistProperties properties = new LivelistProperties();
  final Client client;

  Settings(Environment environment) {
    Binder.get(environment).bind("livelist", Bindable.ofInstance(properties), BLANK_IS_UNSET);
    apply("stop-wait", properties.getStopWait(), time -> checkWait(time, LONGEST_STOP_WAIT));
    apply("jobs-wait", properties.getJobsWait(), time -> checkWait(time, LONGEST_JOBS_WAIT));
    // The library checks the rest, when it is given them.
    apply("app", properties.getApp(), app -> Executor.onPort(app, 1));
    apply("address", properties.getAddress(), address -> Executor.at("any", address));
    configure(Executor.onPort("any", 1));
    apply("server", servers(), servers -> Client.builder().servers(servers).build());
    client =
        Client.builder()
            .servers(servers())
            .token(properties.getToken())
            .ca(properties.getCa())
            .identity(properties.getCert(), properties.getKey())
            .group("EXECUTOR")
            .build();
  }

  /** It binds nothing else, so a starter that is off refuses nothing. */
  static boolean isOn(Environment environment) {
    Binder binder = Binder.get(environment);
    if (!binder.bind("livelist.enabled", Boolean.class).orElse(true)) {
      return false;
    }
    List<String> servers =
        binder.bind("livelist.server", Bindable.listOf(String.class)).orElse(null);
    return servers != null && servers.stream().anyMatch(StringUtils::hasText);
  }

  private String servers() {
    return String.join(",", properties.getServer());
  }

  /** Gives an executor all that the properties say of it, but for its name and address. */
  Executor configure(Executor executor) {
    properties.getLabels().forEach(executor::label);
    apply("weight", properties.getWeight(), executor::weight);
    apply("warm-up", properties.getWarmUp(), time -> executor.warmUp(withUnit(time)));
    apply("timeout", properties.getTimeout(), time -> executor.timeout(withUnit(time)));
    apply("grace", properties.getGrace(), time -> executor.grace(withUnit(time)));
    apply("suspect-after", properties.getSuspectAfter(), text -> suspectAfter(executor, text));
    return executor;
  }

  private static void suspectAfter(Executor executor, String given) {
    String text = given.trim();
    // YAML reads a bare "off" as false.
    if (text.equalsIgnoreCase("off") || text.equals("false")) {
      executor.neverSuspect();
    } else if (!text.equalsIgnoreCase("auto")) {
      executor.suspectAfter(withUnit(DurationStyle.detectAndParse(text)));
    }
  }

  private static Duration withUnit(Duration time) {
    if (time.getSeconds() == 0 && !time.isZero()) {
      throw new IllegalArgumentException(
          "it is under a second. A bare number is in milliseconds, so give a unit, as in 45s");
    }
    return time;
  }

  private static void checkWait(Duration time, Duration longest) {
    if (withUnit(time).isNegative() || time.compareTo(longest) > 0) {
      throw new IllegalArgumentException("it must be from 0s to " + longest.toHours() + "h");
    }
  }

  /** Uses a value that is set. If that is refused, Spring's report names the property. */
  private static <T> void apply(String name, T value, Consumer<T> use) {
    try {
      if (StringUtils.hasText(Objects.toString(value, ""))) {
        use.accept(value);
      }
    } catch (IllegalArgumentException refusal) {
      throw new InvalidConfigurationPropertyValueException(
          "livelist." + name, value, refusal.getMessage());
    }
  }
}
