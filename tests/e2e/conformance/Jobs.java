import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.CopyOnWriteArrayList;
import livelist.Endpoint;
import livelist.Job;
import livelist.LivelistException;
import livelist.Pick;
import livelist.Picker;
import livelist.Query;
import livelist.Run;
import livelist.TryAnother;
import livelist.shaded.io.grpc.ManagedChannel;
import livelist.shaded.io.grpc.StatusRuntimeException;
import livelist.shaded.io.grpc.netty.NettyChannelBuilder;
import livelist.v1.ListGroupRequest;
import livelist.v1.RegistryGrpc;

/** The driver's commands that send jobs, or tell of them. */
final class Jobs {
  private final Picker picker;

  Jobs(Picker picker) {
    this.picker = picker;
  }

  static Query withPolicy(Query query, String way, String cap) {
    if (way.equals("least-busy")) {
      query.leastBusy();
    }
    return cap.equals("-") ? query : query.maxPicks(Integer.parseInt(cap));
  }

  static String describe(Endpoint one) {
    StringJoiner parts = new StringJoiner(",").add(one.address() + "=" + one.weight());
    one.labels().forEach((name, value) -> parts.add(name + "=" + value));
    return parts.toString();
  }

  /** With its default settings, this client sends a request again if the connection closes. */
  private static String post(String address) throws IOException {
    URI to = URI.create("http://" + address + "/job");
    HttpURLConnection request = (HttpURLConnection) to.toURL().openConnection();
    request.setDoOutput(true);
    request.getOutputStream().close();
    if (request.getResponseCode() == 503) {
      throw new TryAnother("it is busy");
    }
    request.getInputStream().close();
    return address;
  }

  private static String call(String address) {
    ManagedChannel channel = NettyChannelBuilder.forTarget(address).usePlaintext().build();
    try {
      RegistryGrpc.newBlockingStub(channel).listGroup(ListGroupRequest.getDefaultInstance());
      return address;
    } finally {
      channel.shutdownNow();
    }
  }

  String counts() {
    StringJoiner rows = new StringJoiner(" ");
    picker
        .counts()
        .forEach(
            (address, one) ->
                rows.add(
                    String.format(
                        "%s=%d/%d/%d/%d/%d/%d",
                        address,
                        one.picks(),
                        one.retries(),
                        one.failures(),
                        one.ejections(),
                        one.busy(),
                        one.isEjected() ? 1 : 0)));
    return rows.toString();
  }

  String run(String transport, String key, String idempotent, long millis)
      throws InterruptedException {
    Run how = Run.DEFAULT.timeout(Duration.ofMillis(millis)).byKey(key.equals("-") ? null : key);
    List<String> tried = new ArrayList<>();
    Job<String, IOException> job =
        address -> {
          tried.add(address);
          return transport.equals("http") ? post(address) : call(address);
        };
    try {
      picker.run(idempotent.equals("1") ? how.idempotent() : how, job);
      return "done " + String.join(" ", tried);
    } catch (IOException | TryAnother | StatusRuntimeException error) {
      return "failed " + String.join(" ", tried);
    }
  }

  private String send(String how, Job<String, IOException> job)
      throws IOException, InterruptedException {
    if (how.equals("run")) {
      return picker.run(job);
    }
    try (Pick pick = picker.pick()) {
      return job.sendTo(pick.address());
    }
  }

  private void sendJobs(String how, long end, List<String> outcomes) {
    try {
      while (System.nanoTime() < end) {
        try {
          outcomes.add(send(how, Jobs::post));
        } catch (IOException | LivelistException error) {
          outcomes.add("failed");
          Thread.sleep(50);
        }
      }
    } catch (InterruptedException error) {
      throw new IllegalStateException(error);
    }
  }

  String load(String how, int senders, long millis) throws InterruptedException {
    long end = System.nanoTime() + millis * 1_000_000;
    List<String> outcomes = new CopyOnWriteArrayList<>();
    List<Thread> threads = new ArrayList<>();
    while (threads.size() < senders) {
      threads.add(new Thread(() -> sendJobs(how, end, outcomes)));
    }
    threads.forEach(Thread::start);
    for (Thread thread : threads) {
      thread.join();
    }
    return String.join(" ", outcomes);
  }

  String time(String how, int count) throws IOException, InterruptedException {
    long started = System.nanoTime();
    for (int done = 0; done < count; done++) {
      send(how, address -> address);
    }
    return String.valueOf((System.nanoTime() - started) / count);
  }
}
