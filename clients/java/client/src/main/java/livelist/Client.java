package livelist;

import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import livelist.v1.KeepAliveRequest;
import livelist.v1.RegisterRequest;
import livelist.v1.WatchGroupRequest;

/**
 * The way to one registry. Its registrations and pickers share a connection, which closes with the
 * last of them. Any thread may use it.
 */
public final class Client {
  /** This process, as PID@HOST. */
  private static final String PROCESS = ManagementFactory.getRuntimeMXBean().getName();

  static final String HOST_NAME = PROCESS.substring(PROCESS.indexOf('@') + 1);

  private final Route route;
  private final String group;

  private Client(Builder settings) {
    Servers servers =
        new Servers(
            settings.get("SERVER", "127.0.0.1:50051"),
            settings.get("TOKEN", ""),
            settings.get("CA", ""),
            settings.get("CERT", ""),
            settings.get("KEY", ""));
    route = new Route(servers);
    group = settings.get("GROUP", "EXECUTOR").toUpperCase(Locale.ROOT);
  }

  /** What it is not given comes from LIVELIST_SERVER, _TOKEN, _GROUP, _CA, _CERT and _KEY. */
  public static Builder builder() {
    return new Builder();
  }

  /** The IP address by which this machine reaches the registry, with a port. */
  public String ownAddress(int port) {
    return route.servers.ownAddress(Arguments.wholeNumber("port", port, 65_535));
  }

  /**
   * Returns at once, and keeps trying until a server answers. The processes of one machine that
   * attach one address hold it together.
   */
  public Registration attach(Executor executor) {
    RegisterRequest.Builder request = executor.request.clone().setGroup(group);
    if (executor.port > 0) {
      request.setAddress(ownAddress(executor.port));
    }
    request.setInstanceId(UUID.randomUUID().toString());
    KeepAliveRequest.Builder terms = executor.terms.clone();
    terms.getAttachBuilder().setInstance(request).setMachine(HOST_NAME);
    return new Registration(route, terms.build(), executor);
  }

  /** Returns at once, and keeps trying until a server answers. */
  public Picker picker(Query query) {
    String name = "java " + PROCESS;
    // No character takes more than three bytes, and a name may have 128.
    name = name.substring(0, Math.min(name.length(), 42));
    WatchGroupRequest watch = query.request.clone().setGroup(group).setName(name).build();
    synchronized (Loop.LOCK) {
      return new Picker(new Follower(route, watch, query), watch.getAppname());
    }
  }

  /** A client's settings. Null or blank text leaves one unset. */
  public static final class Builder {
    private final Map<String, String> given = new HashMap<>();

    private Builder() {}

    /** HOST:PORT, or several joined by commas. */
    public Builder servers(String servers) {
      return set("SERVER", servers);
    }

    public Builder token(String token) {
      return set("TOKEN", token);
    }

    /** EXECUTOR by default. */
    public Builder group(String group) {
      return set("GROUP", group);
    }

    /** Uses TLS, and trusts the authority in this PEM file. */
    public Builder ca(String file) {
      return set("CA", file);
    }

    /** Uses TLS, and shows the certificate in these PEM files. */
    public Builder identity(String certFile, String keyFile) {
      return set("CERT", certFile).set("KEY", keyFile);
    }

    /** Checks the settings, and calls nobody. */
    public Client build() {
      return new Client(this);
    }

    private Builder set(String name, String value) {
      given.put(name, value);
      return this;
    }

    private String get(String name, String otherwise) {
      for (String value : new String[] {given.get(name), System.getenv("LIVELIST_" + name)}) {
        if (value != null && !value.trim().isEmpty()) {
          return value.trim();
        }
      }
      return otherwise;
    }
  }
}
