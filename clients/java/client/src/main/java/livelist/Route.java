package livelist;

import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.io.IOException;
import java.net.DatagramSocket;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.logging.Logger;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;

/** Stays with one address of one server until that fails, and then goes on to the next. */
final class Route {
  static final Logger LOG = Logger.getLogger("livelist");

  private final List<URI> servers = new ArrayList<>();
  private final Metadata headers = new Metadata();
  private final String ca;
  private final String cert;
  private final String key;
  private final AtomicInteger turn =
      new AtomicInteger(ThreadLocalRandom.current().nextInt(1 << 20));

  /** A setting that is not given is empty. */
  Route(String names, String token, String ca, String cert, String key) {
    this.ca = ca;
    this.cert = cert;
    this.key = key;
    String scheme = (ca + cert + key).isEmpty() ? "http" : "https";
    for (String name : names.trim().split("[\\s,]+")) {
      URI server = URI.create(name.contains("://") ? name : scheme + "://" + name);
      if (!server.getScheme().matches(scheme + "|https")
          || !server.getAuthority().matches(".+:\\d{1,5}")) {
        throw new IllegalArgumentException(
            "give a server as HOST:PORT or " + scheme + "://HOST:PORT, not " + name);
      }
      servers.add(server);
    }
    if (!token.isEmpty()) {
      headers.put(
          Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + token);
    }
    try {
      tls();
    } catch (IOException error) {
      throw new IllegalArgumentException("cannot read a TLS file: " + error.getMessage(), error);
    }
  }

  static String join(InetAddress ip, int port) {
    String text = ip.getHostAddress().split("%")[0];
    return (ip instanceof Inet6Address ? "[" + text + "]" : text) + ":" + port;
  }

  /** The files are read for each connection, so a renewed certificate needs no restart. */
  private ChannelCredentials tls() throws IOException {
    TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
    if (!ca.isEmpty()) {
      tls.trustManager(new File(ca));
    }
    if (!(cert + key).isEmpty()) {
      tls.keyManager(new File(cert), new File(key));
    }
    return tls.build();
  }

  /** Each IP address and port, with its server. Names are looked up anew. */
  private List<Map.Entry<String, URI>> targets() {
    Map<String, URI> targets = new TreeMap<>();
    String cause = "";
    for (URI server : servers) {
      try {
        InetSocketAddress named = split(server.getAuthority());
        for (InetAddress ip : InetAddress.getAllByName(named.getHostString())) {
          targets.put(join(ip, named.getPort()), server);
        }
      } catch (UnknownHostException error) {
        cause = "cannot look up " + error.getMessage();
      }
    }
    if (targets.isEmpty()) {
      throw new Unreachable(cause);
    }
    return new ArrayList<>(targets.entrySet());
  }

  /** URI cannot do this for a name with an underscore, such as compose files have. */
  private static InetSocketAddress split(String authority) {
    int colon = authority.lastIndexOf(':');
    return InetSocketAddress.createUnresolved(
        authority.substring(0, colon), Integer.parseInt(authority.substring(colon + 1)));
  }

  /** A connection is never made again: gRPC's own backoff would grow past the timeout. */
  final class Connection {
    private final int madeAt = turn.get();
    final ManagedChannel channel;

    Connection() {
      List<Map.Entry<String, URI>> targets = targets();
      Map.Entry<String, URI> to = targets.get(Math.floorMod(madeAt, targets.size()));
      boolean isTls = to.getValue().getScheme().equals("https");
      try {
        channel =
            Grpc.newChannelBuilder(to.getKey(), isTls ? tls() : InsecureChannelCredentials.create())
                .overrideAuthority(isTls ? to.getValue().getAuthority() : to.getKey())
                .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
                // With retries, a call says that it is ready before it has a connection.
                .disableRetry()
                .build();
      } catch (IOException | IllegalArgumentException error) {
        throw new Unreachable(error.getMessage());
      }
    }

    /** Moves on, unless another user of this server has done so already. */
    void failed() {
      turn.compareAndSet(madeAt, madeAt + 1);
    }
  }

  /** Tries each address once. */
  <T> T call(Function<ManagedChannel, T> call) {
    for (int left = targets().size(); ; left--) {
      Connection to = new Connection();
      try {
        return call.apply(to.channel);
      } catch (StatusRuntimeException failure) {
        LivelistException error = LivelistException.of(failure);
        if (error instanceof Refused || left == 1) {
          throw error;
        }
        to.failed();
      } finally {
        to.channel.shutdownNow();
      }
    }
  }

  String ownAddress(int port) {
    for (Map.Entry<String, URI> target : targets()) {
      InetSocketAddress to = split(target.getKey());
      // Connecting this kind of socket sends nothing.
      try (DatagramSocket probe = new DatagramSocket()) {
        probe.connect(new InetSocketAddress(to.getHostString(), to.getPort()));
        InetAddress own = probe.getLocalAddress();
        if (own.isLoopbackAddress()) {
          LOG.warning(
              own.getHostAddress() + " is a loopback address, which other machines cannot use");
        }
        if (!own.isAnyLocalAddress()) {
          return join(own, port);
        }
      } catch (IOException error) {
        LOG.fine("no route to " + target.getKey() + ": " + error);
      }
    }
    throw new Unreachable("there is no route to the registry");
  }
}
