package livelist;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import livelist.v1.KeepAliveRequest;
import livelist.v1.RegisterRequest;

/** What to register. */
public final class Executor {
  /** The part of each stream's first request that the user gives. */
  final KeepAliveRequest.Builder terms = KeepAliveRequest.newBuilder();

  final RegisterRequest.Builder request = RegisterRequest.newBuilder().setWeight(100);
  int port;
  long warmUpMillis;
  boolean isHealthy = true;
  Callable<Boolean> healthCheck;
  Consumer<Registration.State> onChange = state -> {};

  private Executor(String app) {
    request.setAppname(Arguments.app(app));
  }

  /**
   * An instance of an app, which schedulers reach at this address. One on this machine is listed
   * only while its port accepts.
   */
  public static Executor at(String app, String address) {
    Executor executor = new Executor(app);
    executor.request.setAddress(Arguments.address(address));
    return executor;
  }

  /** The same for a port of {@link Client#ownAddress}. */
  public static Executor onPort(String app, int port) {
    Executor executor = new Executor(app);
    executor.port = Arguments.wholeNumber("port", port, 65_535);
    return executor;
  }

  /** Adds a label, by which schedulers can select. */
  public Executor label(String name, String value) {
    request.putLabels(name, value);
    return this;
  }

  /** Its share of the app's jobs, from 1 to 10,000. The default is 100. */
  public Executor weight(int weight) {
    request.setWeight(Arguments.wholeNumber("weight", weight, 10_000));
    return this;
  }

  /** Starts with a tenth of its weight, and reaches all of it in five steps over this time. */
  public Executor warmUp(Duration time) {
    warmUpMillis = Arguments.millis("warmUp", time, 0, Arguments.DAY);
    return this;
  }

  /**
   * The check is called every 2 s on a thread of the library's, and must give true within 2 s.
   * Three failures in a row take the instance off the list, and two passes put it back.
   */
  public Executor healthCheck(Callable<Boolean> check) {
    healthCheck = check;
    return this;
  }

  /** The silence after which it is dropped, in place of the server's time. */
  public Executor timeout(Duration silence) {
    request.setTtlSeconds(Arguments.wholeSeconds("timeout", silence, 1, Arguments.DAY));
    return this;
  }

  /** How long it stays after its connection has closed, in place of the server's time. */
  public Executor grace(Duration time) {
    terms
        .getAttachBuilder()
        .setGraceSeconds(Arguments.wholeSeconds("grace", time, 0, Arguments.DAY));
    return this;
  }

  /**
   * The silence that takes it off the list, in place of the server's time. It is from 3 s to an
   * hour, and is rounded up to whole seconds.
   */
  public Executor suspectAfter(Duration silence) {
    terms.setSuspectAfterSeconds(Arguments.wholeSeconds("suspectAfter", silence, 3, 3600));
    return this;
  }

  /** Keeps a silent instance listed until its timeout. */
  public Executor neverSuspect() {
    terms.setSuspectAfterSeconds(0);
    return this;
  }

  /** Keeps it off the list until {@link Registration#setHealthy}. */
  public Executor unhealthy() {
    isHealthy = false;
    return this;
  }

  /** The listener is called on a thread of the library's, one call at a time. */
  public Executor onChange(Consumer<Registration.State> listener) {
    onChange = listener;
    return this;
  }
}
