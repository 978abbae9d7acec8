package livelist.spring;

import java.time.Duration;
import livelist.Client;
import livelist.Executor;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;

/** The application's web server. Its own graceful shutdown finishes the requests in hand. */
final class WebServer implements Workload {
  /** It is enough for livelist to come back from a restart. */
  private static final Duration PATIENCE = Duration.ofSeconds(5);

  private final LivelistProperties properties;
  private final Client client;
  private final String boundTo;
  private final int port;

  WebServer(Settings settings, Environment environment) {
    properties = settings.properties;
    client = settings.client;
    boundTo = environment.getProperty("server.address", "").trim();
    port = environment.getProperty("local.server.port", Integer.class, 0);
    if (port <= 0 && !StringUtils.hasText(properties.getAddress())) {
      throw new IllegalStateException("it has no web server of its own. Give livelist.address");
    }
  }

  @Override
  public String app() {
    return properties.getApp();
  }

  @Override
  public Executor executor() {
    return Executor.at(app(), address());
  }

  private String address() {
    if (StringUtils.hasText(properties.getAddress())) {
      return properties.getAddress();
    }
    boolean listensEverywhere = boundTo.matches("[0.:\\[\\]]*");
    if (listensEverywhere) {
      return client.ownAddress(port);
    }
    boolean needsBrackets = boundTo.contains(":") && !boundTo.startsWith("[");
    return (needsBrackets ? "[" + boundTo + "]" : boundTo) + ":" + port;
  }

  @Override
  public Duration stopWithoutLivelist() {
    return PATIENCE;
  }
}
