import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.ManagedChannel;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import livelist.v1.RegistryGrpc;
import livelist.v1.WatchGroupRequest;
import livelist.v1.WatchGroupResponse;

/** A scheduler that sends a job every second to the executors of billing, in turn. */
public final class Scheduler {
  /** While the registry is away, this is the last list known. */
  private volatile List<String> addresses = List.of();
  private final WatchGroupRequest.Builder request =
      WatchGroupRequest.newBuilder().setAppname("billing").setPulses(true).setName("java scheduler");
  private int nextJob;

  private void follow(String server) throws InterruptedException {
    ManagedChannel channel = Connection.open(server);
    try {
      var inbox = new Connection.Inbox<WatchGroupResponse>();
      RegistryGrpc.newStub(channel).watchGroup(request.build(), inbox);
      WatchGroupResponse message = inbox.next(10_000);
      long patience = message.getPulseMillis() * 5L / 2;
      // Stale lists come from a replica that is cut off, so ours may be newer.
      for (; !(message.getStale() && message.getSynced()) || addresses.isEmpty(); message = inbox.next(patience)) {
        if (!message.getEpoch().isEmpty()) {
          request.setLastEpoch(message.getEpoch());
        }
        for (var list : message.getAppsList()) {
          addresses = list.getAddressesList();
          // With the epoch and this, a server that has lost its data does not empty our list.
          request.setLastRevision(list.getRevision());
        }
      }
    } finally {
      channel.shutdownNow();
    }
  }

  private static String send(int job, String address) throws IOException {
    int colon = address.lastIndexOf(':');
    try (Socket socket = new Socket()) {
      socket.connect(new InetSocketAddress(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1))), 3000);
      socket.setSoTimeout(3000);
      socket.getOutputStream().write(("job " + job + "\n").getBytes(UTF_8));
      return new String(socket.getInputStream().readAllBytes(), UTF_8).strip();
    }
  }

  private void dispatch() {
    int job = nextJob++;
    List<String> current = addresses;
    if (current.isEmpty()) {
      System.out.println("job " + job + " has no executor");
      return;
    }
    String address = current.get(job % current.size());
    try {
      System.out.println("job " + job + " at " + address + ": " + send(job, address));
    } catch (IOException | RuntimeException error) {
      System.out.println("job " + job + " at " + address + " failed: " + error);
    }
  }

  public static void main(String[] args) throws InterruptedException {
    Scheduler scheduler = new Scheduler();
    Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(scheduler::dispatch, 1, 1, TimeUnit.SECONDS);
    System.err.println("refused: " + Connection.keepCalling(scheduler::follow).getDescription());
    System.exit(1);
  }
}
