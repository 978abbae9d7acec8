import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import io.grpc.stub.StreamObserver;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/** What any client of livelist needs: its settings, and a loop that retries. */
final class Connection {
  /** The replicas: host:port, joined by commas. */
  static final List<String> SERVERS = List.of(setting("LIVELIST_SERVER", "127.0.0.1:50051").split(","));

  /** If livelist itself gives one of these, any server would give it again. */
  private static final Set<Status.Code> FINAL =
      Set.of(Status.Code.INVALID_ARGUMENT, Status.Code.FAILED_PRECONDITION, Status.Code.UNAUTHENTICATED, Status.Code.PERMISSION_DENIED);

  interface Call {
    void make(String server) throws InterruptedException;
  }

  /** A stream's messages, for a reader that must notice when the server freezes. */
  static final class Inbox<T> implements StreamObserver<T> {
    private final BlockingQueue<Supplier<T>> items = new LinkedBlockingQueue<>();

    @Override
    public void onNext(T message) {
      items.add(() -> message);
    }

    @Override
    public void onError(Throwable error) {
      items.add(() -> {
        throw Status.fromThrowable(error).asRuntimeException(Status.trailersFromThrowable(error));
      });
    }

    @Override
    public void onCompleted() {
      onError(Status.UNAVAILABLE.asException());
    }

    T next(long patienceMillis) throws InterruptedException {
      Supplier<T> item = items.poll(patienceMillis, TimeUnit.MILLISECONDS);
      if (item == null) {
        throw Status.DEADLINE_EXCEEDED.asRuntimeException();
      }
      return item.get();
    }
  }

  private Connection() {}

  static String setting(String name, String otherwise) {
    return System.getenv().getOrDefault(name, otherwise);
  }

  private static Metadata.Key<String> header(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  /** For TLS, leave out usePlaintext. */
  static ManagedChannel open(String server) {
    Metadata token = new Metadata();
    token.put(header("authorization"), "Bearer " + setting("LIVELIST_TOKEN", ""));
    return ManagedChannelBuilder.forTarget(server.strip())
        .usePlaintext()
        .intercept(MetadataUtils.newAttachHeadersInterceptor(token))
        .build();
  }

  /**
   * Tries the servers in turn, and returns livelist's refusal. Each call should open a channel of its
   * own: an old one may wait two minutes before it reconnects, and Java cannot cap that.
   */
  static Status keepCalling(Call call) throws InterruptedException {
    ThreadLocalRandom random = ThreadLocalRandom.current();
    for (int turn = random.nextInt(SERVERS.size()); ; turn = (turn + 1) % SERVERS.size()) {
      try {
        call.make(SERVERS.get(turn));
      } catch (StatusRuntimeException error) {
        // A proxy's 401 or 403 has the same code, but not this trailer.
        Metadata trailers = error.getTrailers();
        if (trailers != null && trailers.containsKey(header("livelist-refusal")) && FINAL.contains(error.getStatus().getCode())) {
          return error.getStatus();
        }
      }
      Thread.sleep(random.nextInt(100, 1000));
    }
  }
}
