package livelist;

import static livelist.Loop.LOG;
import static livelist.Loop.now;

import io.grpc.ManagedChannel;
import io.grpc.netty.NettyChannelBuilder;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Stays with one address of one server until that fails, and then goes on to the next. It needs the
 * loop's lock.
 */
final class Route {
  /** By default HAProxy lets a connection carry 100 calls, and nginx 128. */
  private static final int CALLS_PER_CONNECTION = 90;

  /** A client with many streams must not make a connection for each of their failures. */
  private static final long RECONNECT_AFTER = 200;

  /** When the client was made, which the server takes as the start of the process. */
  final long startedAt = now();

  final Servers servers;
  private final List<Connection> open = new ArrayList<>();
  private int turn = ThreadLocalRandom.current().nextInt(1 << 20);
  private long madeAt = startedAt;
  private long notBefore = startedAt;
  private boolean isLost;

  Route(Servers servers) {
    this.servers = servers;
  }

  /** The pauses between attempts: random, and growing from 50 ms to at most 2 s. */
  static final class Pauses {
    private long longest = 50;

    long next() {
      longest = Math.min(2 * longest, 2000);
      return ThreadLocalRandom.current().nextLong(longest / 2, longest);
    }
  }

  /**
   * It closes with its last call, and is never made again: gRPC's own backoff would grow past the
   * timeout.
   */
  final class Connection {
    /** It is completed under the loop's lock. */
    final CompletableFuture<ManagedChannel> made = new CompletableFuture<>();

    private final int madeAtTurn = turn;
    private int calls;

    private void lookUp() {
      try {
        NettyChannelBuilder builder = servers.channel(madeAtTurn);
        Loop.soon(() -> build(builder));
      } catch (IOException | RuntimeException error) {
        Loop.soon(() -> made.completeExceptionally(error));
      }
    }

    private void build(NettyChannelBuilder builder) {
      try {
        made.complete(builder.eventLoopGroup(Loop.useNetwork()).build());
      } catch (RuntimeException error) {
        Loop.releaseNetwork();
        made.completeExceptionally(error);
      }
    }

    void release() {
      if (--calls == 0) {
        open.remove(this);
        made.thenAccept(ManagedChannel::shutdownNow).thenRun(Loop::releaseNetwork);
      }
    }

    boolean hasFailed() {
      return madeAtTurn != turn;
    }

    /** Moves to the next server. When several calls see one failure, only the first does that. */
    void failed(LivelistException cause) {
      if (hasFailed()) {
        return;
      }
      turn++;
      open.clear();
      notBefore = madeAt + RECONNECT_AFTER;
      if (!isLost) {
        LOG.warning("cannot use the registry, and will keep trying: " + cause.getMessage());
      }
      isLost = true;
    }
  }

  /** Returns a connection, which the caller must release. */
  Connection reserve() {
    Connection connection =
        open.stream()
            .filter(one -> one.calls < CALLS_PER_CONNECTION)
            .findFirst()
            .orElseGet(this::connect);
    connection.calls++;
    return connection;
  }

  private Connection connect() {
    Connection connection = new Connection();
    open.add(connection);
    madeAt = Math.max(now(), notBefore);
    new Loop.Timer().set(madeAt - now(), () -> Loop.LOOKUPS.execute(connection::lookUp));
    return connection;
  }

  void answered() {
    if (isLost) {
      LOG.warning("the registry answers again");
    }
    isLost = false;
  }
}
