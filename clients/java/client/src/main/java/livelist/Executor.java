package livelist;

import java.time.Duration;
import java.util.function.Consumer;
import livelist.v1.RegisterRequest;

/** What to register. */
public final class Executor {
  final RegisterRequest.Builder request =
      RegisterRequest.newBuilder().setWeight(100).setStatus("serving");
  int port;
  Duration warmUp = Duration.ZERO;
  Consumer<Registration.State> onChange = state -> {};

  private Executor(String app) {
    request.setAppname(app);
  }

  /** An instance of an app, which schedulers reach at this address. */
  public static Executor at(String app, String address) {
    Executor executor = new Executor(app);
    executor.request.setAddress(address);
    return executor;
  }

  /** The same for a port of {@link Client#ownAddress}. */
  public static Executor onPort(String app, int port) {
    Executor executor = new Executor(app);
    executor.port = port;
    return executor;
  }

  /** Adds a label, by which schedulers can select. */
  public Executor label(String name, String value) {
    request.putLabels(name, value);
    return this;
  }

  /** Its share of the app's jobs, from 1 to 10,000. The default is 100. */
  public Executor weight(int weight) {
    request.setWeight(weight);
    return this;
  }

  /** Starts with a tenth of its weight, and reaches all of it in five steps over this time. */
  public Executor warmUp(Duration time) {
    warmUp = time;
    return this;
  }

  /** Keeps it off the list until {@link Registration#setHealthy}. */
  public Executor unhealthy() {
    request.setStatus("unhealthy");
    return this;
  }

  /** The listener is called on the library's thread, and must not block. */
  public Executor onChange(Consumer<Registration.State> listener) {
    onChange = listener;
    return this;
  }
}
