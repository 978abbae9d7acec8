import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.util.Scanner;
import livelist.Client;
import livelist.LivelistException;
import livelist.Pick;
import livelist.Picker;
import livelist.Query;

/** A scheduler that sends a job every second to the executors of billing, in turn. */
public final class JobScheduler {
  public static void main(String[] args) throws InterruptedException {
    Picker picker = Client.builder().build().picker(Query.app("billing"));
    Runtime.getRuntime().addShutdownHook(new Thread(picker::close));
    for (int job = 0; ; job++, Thread.sleep(1000)) {
      // An executor that is stopping waits until this block has ended.
      try (Pick pick = picker.pick()) {
        URI to = URI.create("tcp://" + pick.address());
        try (Socket socket = new Socket(to.getHost(), to.getPort())) {
          socket.getOutputStream().write(("job " + job + "\n").getBytes());
          System.out.println(
              "job "
                  + job
                  + " at "
                  + pick.address()
                  + ": "
                  + new Scanner(socket.getInputStream()).findInLine(".*"));
        }
      } catch (LivelistException.NoAddress error) {
        System.out.println("job " + job + " has no executor");
      } catch (LivelistException.Unreachable | IOException error) {
        System.out.println("job " + job + " failed: " + error);
      }
    }
  }
}
