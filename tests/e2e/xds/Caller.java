import com.google.protobuf.StringValue;
import io.grpc.CallOptions;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import java.util.concurrent.TimeUnit;

/** Calls a target 50 times a second with no retry, and prints who answered. */
public final class Caller {
  public static void main(String[] args) throws InterruptedException {
    StringValue empty = StringValue.getDefaultInstance();
    MethodDescriptor<StringValue, StringValue> who =
        MethodDescriptor.newBuilder(ProtoUtils.marshaller(empty), ProtoUtils.marshaller(empty))
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName("Worker/Who")
            .build();
    ManagedChannel channel =
        Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).disableRetry().build();
    while (true) {
      CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(20, TimeUnit.SECONDS);
      try {
        System.out.println(ClientCalls.blockingUnaryCall(channel, who, options, empty).getValue());
      } catch (StatusRuntimeException error) {
        System.out.println("failed");
      }
      Thread.sleep(20);
    }
  }
}
