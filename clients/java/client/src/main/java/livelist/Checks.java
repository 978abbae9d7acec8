package livelist;

import static livelist.Loop.LOG;

import java.io.IOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Checks that an executor can take jobs: by its port, and by a function of its own. It needs the
 * loop's lock.
 */
final class Checks {
  private static final long EVERY = 2000;

  /**
   * Checks come this fast until the first pass, so that an executor is listed as soon as it
   * listens.
   */
  private static final long AT_FIRST_EVERY = 100;

  private static final int QUICK_TRIES = 100;
  private static final int TIMEOUT = 2000;
  private static final int FAILURES = 3;
  private static final int PASSES = 2;
  private static final Pattern FORM = Pattern.compile("(?:\\w+://)?([^/]+):(\\d{1,5})(?:/.*)?");

  /**
   * The verdict is good from the first pass. After that, only several results in a row change it.
   */
  static final class Verdict {
    boolean isGood;
    boolean hasPassed;
    private int against;

    void take(boolean passed) {
      against = passed == isGood ? 0 : against + 1;
      int needed = isGood ? FAILURES : hasPassed ? PASSES : 1;
      if (against >= needed) {
        isGood = passed;
        against = 0;
      }
      hasPassed |= passed;
    }
  }

  private final String address;
  private final InetSocketAddress port;
  private final Callable<Boolean> healthCheck;
  private final Consumer<Boolean> onVerdict;
  private final Verdict verdict = new Verdict();
  private final Loop.Timer next = new Loop.Timer();
  private final Loop.Timer limit = new Loop.Timer();
  private boolean isRunning;
  private long tries;

  /** {@code onVerdict} is given the first verdict, and each change. */
  Checks(String address, Callable<Boolean> healthCheck, Consumer<Boolean> onVerdict) {
    this.address = address;
    this.healthCheck = healthCheck;
    this.onVerdict = onVerdict;
    port = localPort(address);
    next.set(0, this::begin);
  }

  /** The host and port, if they are on this machine, or else null. Any other may be behind NAT. */
  static InetSocketAddress localPort(String address) {
    Matcher parts = FORM.matcher(address);
    if (!parts.matches()) {
      return null;
    }
    String host = parts.group(1);
    boolean isIp = host.matches("(\\d{1,3}\\.){3}\\d{1,3}|\\[.*\\]");
    try {
      if (isIp) {
        new DatagramSocket(0, InetAddress.getByName(host)).close();
      } else if (!host.equalsIgnoreCase("localhost") && !host.equalsIgnoreCase(Client.HOST_NAME)) {
        return null;
      }
      return InetSocketAddress.createUnresolved(host, Integer.parseInt(parts.group(2)));
    } catch (IOException | IllegalArgumentException notOurs) {
      return null;
    }
  }

  void stop() {
    next.cancel();
    limit.cancel();
  }

  private void begin() {
    if (port == null && healthCheck == null) {
      onVerdict.accept(true);
      return;
    }
    limit.set(TIMEOUT, () -> take("its check takes too long"));
    // No new check starts while the last one hangs.
    if (!isRunning) {
      isRunning = true;
      Loop.CHECKS.execute(
          () -> {
            String problem = problem();
            Loop.soon(() -> finish(problem));
          });
    }
  }

  /** Null if there is none. */
  private String problem() {
    if (port != null) {
      try (Socket probe = new Socket(java.net.Proxy.NO_PROXY)) {
        probe.connect(new InetSocketAddress(port.getHostString(), port.getPort()), TIMEOUT);
      } catch (IOException error) {
        return "its port does not accept: " + error;
      }
    }
    try {
      return healthCheck == null || healthCheck.call() ? null : "its health check fails";
    } catch (Exception | Error error) {
      return "its health check fails: " + error;
    }
  }

  private void finish(String problem) {
    isRunning = false;
    if (limit.isSet()) {
      limit.cancel();
      take(problem);
    }
  }

  private void take(String problem) {
    boolean wasGood = verdict.isGood;
    boolean isFirst = tries++ == 0;
    verdict.take(problem == null);
    next.set(!verdict.hasPassed && tries < QUICK_TRIES ? AT_FIRST_EVERY : EVERY, this::begin);
    if (isFirst || verdict.isGood != wasGood) {
      if (!verdict.isGood) {
        LOG.warning(address + " is off the list, since " + problem);
      } else if (!isFirst) {
        LOG.warning(address + " passes its checks");
      }
      onVerdict.accept(verdict.isGood);
    }
  }
}
