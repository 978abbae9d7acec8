package livelist;

import dev.failsafe.Failsafe;
import dev.failsafe.RetryPolicy;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ClientInterceptors;
import io.grpc.Grpc;
import io.grpc.MethodDescriptor;
import io.grpc.stub.ClientCallStreamObserver;
import io.grpc.stub.ClientResponseObserver;
import io.grpc.stub.StreamObserver;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import livelist.LivelistException.Refused;
import livelist.LivelistException.Unreachable;

/** A two-way call on a connection of its own, which can be read with a timeout. */
final class Stream<Q, R> implements ClientResponseObserver<Q, R> {
  /** For a first answer, until a server has said how often it speaks. Times are in milliseconds. */
  static final long FIRST_PATIENCE = 5000;

  final Route.Connection connection;
  private final BlockingQueue<Supplier<R>> replies = new LinkedBlockingQueue<>();
  private final CountDownLatch ready = new CountDownLatch(1);
  private ClientCallStreamObserver<Q> requests;
  private ClientCall<?, ?> call;

  Stream(Route route, BiConsumer<Channel, StreamObserver<R>> start) {
    connection = route.new Connection();
    ClientInterceptor keepCall =
        new ClientInterceptor() {
          @Override
          public <A, B> ClientCall<A, B> interceptCall(
              MethodDescriptor<A, B> method, CallOptions options, Channel next) {
            ClientCall<A, B> made = next.newCall(method, options);
            call = made;
            return made;
          }
        };
    start.accept(ClientInterceptors.intercept(connection.channel, keepCall), this);
  }

  static long now() {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime());
  }

  /**
   * One stream's life. It throws Unreachable if it never got going, which makes the next pause
   * longer.
   */
  interface Session {
    void run() throws InterruptedException;
  }

  /**
   * Starts a thread that runs one session after another while it {@code goesOn}, or until a
   * refusal.
   */
  static Thread keepTrying(Session session, BooleanSupplier goesOn, Consumer<Refused> onRefusal) {
    RetryPolicy<Object> policy =
        RetryPolicy.builder()
            .handleIf((Throwable error) -> error instanceof Unreachable && goesOn.getAsBoolean())
            .withBackoff(Duration.ofMillis(75), Duration.ofMillis(1500))
            .withJitter(0.5)
            .withMaxRetries(-1)
            .build();
    Runnable work =
        () -> {
          try {
            while (goesOn.getAsBoolean()) {
              Failsafe.with(policy)
                  .run(
                      () -> {
                        if (goesOn.getAsBoolean()) {
                          session.run();
                        }
                      });
              Thread.sleep(
                  goesOn.getAsBoolean() ? ThreadLocalRandom.current().nextInt(50, 100) : 0);
            }
          } catch (Refused refusal) {
            onRefusal.accept(refusal);
          } catch (Unreachable | InterruptedException error) {
            Route.LOG.fine("closed: " + error);
          }
        };
    Thread thread = new Thread(work, "livelist");
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  /** Waits for the connection, and returns our end of it. That is empty if the call has failed. */
  String localAddress(long timeout) throws InterruptedException {
    if (!ready.await(timeout, TimeUnit.MILLISECONDS)) {
      throw new Unreachable("the server does not answer");
    }
    Object local =
        replies.isEmpty() ? call.getAttributes().get(Grpc.TRANSPORT_ATTR_LOCAL_ADDR) : null;
    InetSocketAddress own = (InetSocketAddress) local;
    return own == null ? "" : Route.join(own.getAddress(), own.getPort());
  }

  synchronized void send(Q request) {
    requests.onNext(request);
  }

  /** Returns null if nothing comes in time. */
  R receive(long timeout) throws InterruptedException {
    Supplier<R> reply = replies.poll(timeout, TimeUnit.MILLISECONDS);
    return reply == null ? null : reply.get();
  }

  R expect(long timeout) throws InterruptedException {
    R reply = receive(timeout);
    if (reply == null) {
      throw new Unreachable("the server has fallen silent");
    }
    return reply;
  }

  void close() {
    connection.channel.shutdownNow();
  }

  @Override
  public void beforeStart(ClientCallStreamObserver<Q> observer) {
    requests = observer;
    observer.setOnReadyHandler(ready::countDown);
  }

  @Override
  public void onNext(R reply) {
    replies.add(() -> reply);
  }

  @Override
  public void onError(Throwable failure) {
    replies.add(
        () -> {
          throw LivelistException.of(failure);
        });
    ready.countDown();
  }

  @Override
  public void onCompleted() {
    onError(new Unreachable("the server ended the stream"));
  }
}
