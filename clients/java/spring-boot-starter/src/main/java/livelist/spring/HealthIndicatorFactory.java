package livelist.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Map;
import org.springframework.beans.factory.FactoryBean;

/**
 * Shows livelist's state in Actuator's health. It is always UP, since the application works without
 * livelist.
 *
 * <p>Spring Boot 4 has the health types in another package, so they are used by name.
 */
final class HealthIndicatorFactory implements FactoryBean<Object> {
  static final String BEFORE_BOOT_4 = "org.springframework.boot.actuate.health.";
  static final String SINCE_BOOT_4 = "org.springframework.boot.health.contributor.";

  private final Class<?> indicatorType;
  private final Class<?> healthType;
  private final Listings listings;

  HealthIndicatorFactory(String typePrefix, Listings listings) throws ClassNotFoundException {
    indicatorType = Class.forName(typePrefix + "HealthIndicator");
    healthType = Class.forName(typePrefix + "Health");
    this.listings = listings;
  }

  @Override
  public Class<?> getObjectType() {
    return indicatorType;
  }

  @Override
  public Object getObject() {
    Class<?>[] types = {indicatorType};
    return Proxy.newProxyInstance(indicatorType.getClassLoader(), types, this::answer);
  }

  private Object answer(Object indicator, Method method, Object[] arguments)
      throws ReflectiveOperationException {
    if (method.getName().equals("equals")) {
      return indicator == arguments[0];
    }
    if (method.getDeclaringClass() == Object.class) {
      return method.invoke(this, arguments);
    }
    Object builder = healthType.getMethod("up").invoke(null);
    // The one method that has an argument is told by it whether to include details.
    if (arguments == null || Boolean.TRUE.equals(arguments[0])) {
      builder.getClass().getMethod("withDetails", Map.class).invoke(builder, listings.details());
    }
    return builder.getClass().getMethod("build").invoke(builder);
  }
}
