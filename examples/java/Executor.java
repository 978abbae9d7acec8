import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import livelist.v1.AttachRequest;
import livelist.v1.AttachResponse;
import livelist.v1.DeregisterAndWaitRequest;
import livelist.v1.DeregisterRequest;
import livelist.v1.LivenessGrpc;
import livelist.v1.RegisterRequest;
import livelist.v1.RegistryGrpc;
import livelist.v1.RenewRequest;
import livelist.v1.WatchersGrpc;

/** An executor of the app billing. A job is one line of text on a TCP connection. */
public final class Executor {
  private static final String GROUP = "EXECUTOR";
  private static final String APP = "billing";

  private final String run = UUID.randomUUID().toString();
  private final ExecutorService jobs = Executors.newCachedThreadPool();
  private final ServerSocket listener;
  private final String address;
  /** It stays open until the next has answered, since closing one's only stream looks like a crash. */
  private ManagedChannel attached;
  private volatile boolean stopping;

  private Executor(String host) throws IOException {
    // Listen first: jobs may come the moment that the address is listed.
    listener = new ServerSocket(0, 128, InetAddress.getByName(host));
    address = host + ":" + listener.getLocalPort();
  }

  private Void serve() throws IOException {
    while (true) {
      Socket socket = listener.accept();
      jobs.submit(() -> {
        try (socket) {
          String job = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8)).readLine();
          System.out.println("ran " + job);
          socket.getOutputStream().write("done\n".getBytes(UTF_8));
        }
        return null;
      });
    }
  }

  private void attach(String server) throws InterruptedException {
    ManagedChannel channel = Connection.open(server);
    var me = RegisterRequest.newBuilder().setGroup(GROUP).setAppname(APP).setAddress(address).setInstanceId(run);
    var inbox = new Connection.Inbox<AttachResponse>();
    RegistryGrpc.newStub(channel).attach(AttachRequest.newBuilder().setInstance(me).setRenews(true).setPulses(true).build(), inbox);
    AttachResponse first;
    try {
      first = inbox.next(10_000);
    } catch (StatusRuntimeException error) {
      channel.shutdownNow();
      throw error;
    }
    if (attached != null) {
      attached.shutdownNow();
    }
    attached = channel;
    System.out.println("registered");

    var renewal = RenewRequest.newBuilder().setGroup(GROUP).setAppname(APP).setAddress(address).setInstanceId(run).build();
    long pulse = first.getPulseMillis();
    // A pulse comes at least as often as a renewal is due.
    for (long renewed = System.nanoTime(); ; ) {
      inbox.next(pulse * 5 / 2);
      if (TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - renewed) > first.getRenewMillis() - pulse) {
        LivenessGrpc.newBlockingStub(channel).withDeadlineAfter(pulse, TimeUnit.MILLISECONDS).renew(renewal);
        renewed = System.nanoTime();
      }
    }
  }

  /** Takes jobs until every scheduler has let go of the address, and then finishes those in hand. */
  private void stop() {
    stopping = true;
    var me = DeregisterRequest.newBuilder().setGroup(GROUP).setAppname(APP).setAddress(address).setInstanceId(run);
    var request = DeregisterAndWaitRequest.newBuilder().setInstance(me).setWaitMillis(5000).build();
    for (String server : Connection.SERVERS) {
      try {
        WatchersGrpc.newBlockingStub(Connection.open(server)).withDeadlineAfter(8, TimeUnit.SECONDS).deregisterAndWait(request);
        break;
      } catch (StatusRuntimeException error) {
        System.err.println("cannot deregister at " + server + ": " + error.getStatus().getCode());
      }
    }
    try {
      listener.close();
      jobs.shutdown();
      jobs.awaitTermination(1, TimeUnit.MINUTES);
    } catch (IOException | InterruptedException error) {
      System.err.println("stopped with jobs in hand: " + error);
    }
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    Executor executor = new Executor(Connection.setting("EXECUTOR_HOST", "127.0.0.1"));
    executor.jobs.submit(executor::serve);
    Runtime.getRuntime().addShutdownHook(new Thread(executor::stop));
    System.out.println("taking jobs at " + executor.address);
    Status refusal = Connection.keepCalling(executor::attach);
    // Our own Deregister ends the stream with FAILED_PRECONDITION, too.
    if (!executor.stopping) {
      System.err.println("refused: " + refusal.getDescription());
      System.exit(1);
    }
  }
}
