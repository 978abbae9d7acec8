package livelist;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.net.InetSocketAddress;
import java.util.function.Consumer;
import java.util.function.Function;
import livelist.LivelistException.Unreachable;

/**
 * A call whose silence is noticed. It fails once, and stays open until it is closed. It needs the
 * loop's lock.
 */
final class Stream<Q, R> {
  /** How long to wait for a first answer, until a server has said how often it sends pulses. */
  static final long FIRST_PATIENCE = 5000;

  final Route.Connection connection;
  private final MethodDescriptor<Q, R> method;
  private final Function<String, Q> first;
  private final Consumer<R> onReply;
  private final Consumer<LivelistException> onFailure;
  private final Loop.Timer silence = new Loop.Timer();
  private ClientCall<Q, R> call;
  private boolean hasBegun;
  private boolean isOver;
  private boolean isClosed;

  /** {@code first} makes the first request, given our end of the connection. */
  Stream(
      Route route,
      MethodDescriptor<Q, R> method,
      Function<String, Q> first,
      Consumer<R> onReply,
      Consumer<LivelistException> onFailure) {
    this.method = method;
    this.first = first;
    this.onReply = onReply;
    this.onFailure = onFailure;
    connection = route.reserve();
    connection.made.whenComplete((channel, error) -> Loop.soon(() -> open(channel, error)));
  }

  void send(Q request) {
    if (hasBegun && !isClosed) {
      call.sendMessage(request);
    }
  }

  /** Sets the time by which an answer must come, unless an earlier limit is still running. */
  void expectWithin(long limit) {
    if (!isOver && !silence.isSet()) {
      silence.set(limit, () -> fail(Unreachable.silence()));
    }
  }

  void close() {
    if (isClosed) {
      return;
    }
    isClosed = true;
    isOver = true;
    silence.cancel();
    if (call != null) {
      call.cancel("closed", null);
    }
    connection.release();
  }

  private void open(ManagedChannel channel, Throwable error) {
    if (error != null) {
      fail(LivelistException.of(error));
    } else if (!isOver) {
      // Only a two-way call says when it has a connection.
      MethodDescriptor<Q, R> twoWay =
          method.toBuilder().setType(MethodDescriptor.MethodType.BIDI_STREAMING).build();
      call = channel.newCall(twoWay, CallOptions.DEFAULT);
      call.start(new Listener(), new Metadata());
      call.request(1);
    }
  }

  private void begin() {
    if (hasBegun || isOver) {
      return;
    }
    hasBegun = true;
    InetSocketAddress own =
        (InetSocketAddress) call.getAttributes().get(Grpc.TRANSPORT_ATTR_LOCAL_ADDR);
    send(first.apply(own == null ? "" : Servers.join(own.getAddress(), own.getPort())));
    if (method.getType().clientSendsOneMessage()) {
      call.halfClose();
    }
  }

  private void receive(R reply) {
    silence.cancel();
    if (!isOver) {
      call.request(1);
      onReply.accept(reply);
    }
  }

  private void fail(LivelistException error) {
    silence.cancel();
    if (!isOver) {
      isOver = true;
      onFailure.accept(error);
    }
  }

  private final class Listener extends ClientCall.Listener<R> {
    @Override
    public void onReady() {
      Loop.soon(Stream.this::begin);
    }

    @Override
    public void onMessage(R reply) {
      Loop.soon(() -> receive(reply));
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      LivelistException error =
          status.isOk()
              ? new Unreachable("the server ended the stream")
              : LivelistException.of(status.asException(trailers));
      Loop.soon(() -> fail(error));
    }
  }
}
