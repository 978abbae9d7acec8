import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.util.Scanner;
import livelist.Client;
import livelist.LivelistException;
import livelist.Picker;
import livelist.Query;

/** A scheduler that sends a job every second to the executors of billing, in turn. */
public final class JobScheduler {
  private static String send(String job, String address) throws IOException {
    URI to = URI.create("http://" + address + "/job");
    HttpURLConnection request = (HttpURLConnection) to.toURL().openConnection();
    request.setConnectTimeout(3000);
    request.setReadTimeout(3000);
    request.setDoOutput(true);
    request.setFixedLengthStreamingMode(job.getBytes().length);
    request.getOutputStream().write(job.getBytes());
    try (Scanner reply = new Scanner(request.getInputStream())) {
      return address + ": " + reply.findInLine(".*");
    }
  }

  public static void main(String[] args) throws InterruptedException {
    Picker picker = Client.builder().build().picker(Query.app("billing"));
    Runtime.getRuntime().addShutdownHook(new Thread(picker::close));
    for (int number = 0; ; number++) {
      String job = "job " + number;
      try {
        // If an executor refuses the connection, the job goes to another.
        String reply = picker.run(address -> send(job, address));
        System.out.println(job + " at " + reply);
      } catch (LivelistException.NoAddress error) {
        System.out.println(job + " has no executor");
      } catch (LivelistException.Unreachable | IOException error) {
        System.out.println(job + " failed: " + error);
      }
      Thread.sleep(1000);
    }
  }
}
