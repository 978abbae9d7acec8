package livelist;

import static livelist.Loop.LOG;

import io.grpc.ChannelCredentials;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.MetadataUtils;
import io.netty.channel.socket.nio.NioSocketChannel;
import java.io.File;
import java.io.IOException;
import java.net.DatagramSocket;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import livelist.LivelistException.Unreachable;

/** Where the servers are, and how to prove who we are to them. */
final class Servers {
  /** URI cannot read a name with an underscore, such as compose files have. */
  private static final Pattern FORM = Pattern.compile("(?:(\\w+)://)?([^/]+):(\\d{1,5})/?");

  private static final class Server {
    String host;
    int port;
    boolean usesTls;
  }

  private static final class Target {
    Server server;
    InetSocketAddress address;
  }

  private final List<Server> servers = new ArrayList<>();
  private final Metadata headers = new Metadata();
  private final String ca;
  private final String cert;
  private final String key;

  /** A setting that is not given is empty. */
  Servers(String names, String token, String ca, String cert, String key) {
    this.ca = ca;
    this.cert = cert;
    this.key = key;
    String scheme = (ca + cert + key).isEmpty() ? "http" : "https";
    for (String name : names.replace(',', ' ').trim().split("\\s+")) {
      servers.add(server(name, scheme));
    }
    if (!token.matches("[ -~]*")) {
      throw new IllegalArgumentException("the token must be printable ASCII");
    }
    if (cert.isEmpty() != key.isEmpty()) {
      throw new IllegalArgumentException("give a certificate and its key together");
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

  private static Server server(String name, String scheme) {
    Matcher parts = FORM.matcher(name);
    Server server = new Server();
    if (parts.matches()) {
      String given = parts.group(1) == null ? scheme : parts.group(1);
      server.host = parts.group(2);
      server.port = given.matches(scheme + "|https") ? Integer.parseInt(parts.group(3)) : 0;
      server.usesTls = given.equals("https");
    }
    if (server.port < 1 || server.port > 65_535) {
      throw new IllegalArgumentException(
          "give a server as HOST:PORT or " + scheme + "://HOST:PORT, not " + name);
    }
    return server;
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
    if (!cert.isEmpty()) {
      tls.keyManager(new File(cert), new File(key));
    }
    return tls.build();
  }

  /** Names are looked up anew, which may block. */
  private List<Target> targets() {
    List<Target> targets = new ArrayList<>();
    String cause = "";
    for (Server server : servers) {
      try {
        for (InetAddress ip : InetAddress.getAllByName(server.host)) {
          Target target = new Target();
          target.server = server;
          target.address = new InetSocketAddress(ip, server.port);
          targets.add(target);
        }
      } catch (UnknownHostException error) {
        cause = "cannot look up " + error.getMessage();
      }
    }
    if (targets.isEmpty()) {
      throw new Unreachable(cause);
    }
    targets.sort(Comparator.comparing(target -> target.address.toString()));
    return targets;
  }

  /**
   * For the address whose turn it is. An address that is looked up already goes through no proxy.
   */
  NettyChannelBuilder channel(int turn) throws IOException {
    List<Target> targets = targets();
    Target to = targets.get(Math.floorMod(turn, targets.size()));
    Server server = to.server;
    ChannelCredentials credentials = server.usesTls ? tls() : InsecureChannelCredentials.create();
    String authority =
        server.usesTls
            ? server.host + ":" + server.port
            : join(to.address.getAddress(), server.port);
    return NettyChannelBuilder.forAddress(to.address, credentials)
        .overrideAuthority(authority)
        .channelType(NioSocketChannel.class, InetSocketAddress.class)
        .directExecutor()
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        // With retries, a call says that it is ready before it has a connection.
        .disableRetry();
  }

  String ownAddress(int port) {
    for (Target target : targets()) {
      // Connecting this kind of socket sends nothing.
      try (DatagramSocket probe = new DatagramSocket()) {
        probe.connect(target.address);
        InetAddress own = probe.getLocalAddress();
        if (own.isLoopbackAddress()) {
          LOG.warning(
              own.getHostAddress() + " is a loopback address, which other machines cannot use");
        }
        if (!own.isAnyLocalAddress()) {
          return join(own, port);
        }
      } catch (IOException error) {
        LOG.fine("no route to " + target.address + ": " + error);
      }
    }
    throw new Unreachable("there is no route to the registry");
  }
}
