import java.time.Duration;
import livelist.Client;
import livelist.Executor;
import livelist.Query;

/** A program that has an old gRPC, protobuf and Guava of its own. */
public final class Fat {
  public static void main(String[] args) throws InterruptedException {
    System.out.println(io.grpc.Status.OK + " " + com.google.protobuf.ByteString.EMPTY.size());
    Client client = Client.builder().build();
    client.attach(Executor.at("app", "java:1")).awaitRegistered(Duration.ofSeconds(30));
    System.out.println("picked " + client.picker(Query.app("company")).pick().address());
  }
}
