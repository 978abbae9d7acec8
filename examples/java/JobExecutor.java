import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Scanner;
import livelist.Client;
import livelist.Executor;
import livelist.Registration;

/** An executor of the app billing. A job is one line of text on a TCP connection. */
public final class JobExecutor {
  public static void main(String[] args) throws IOException {
    // Listen first: jobs may come the moment that the address is listed.
    try (ServerSocket server = new ServerSocket(0)) {
      Registration registration =
          Client.builder().build().attach(Executor.onPort("billing", server.getLocalPort()));
      // Jobs are still taken until every scheduler has let go of the address.
      Runtime.getRuntime().addShutdownHook(new Thread(registration::close));
      System.out.println("taking jobs at " + registration.address());
      while (true) {
        try (Socket socket = server.accept()) {
          System.out.println("ran " + new Scanner(socket.getInputStream()).findInLine(".*"));
          socket.getOutputStream().write("done\n".getBytes());
        }
      }
    }
  }
}
