import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Scanner;
import livelist.Client;
import livelist.Executor;
import livelist.Registration;

/** An executor of the app billing. A job is an HTTP POST. */
public final class JobExecutor {
  private static void runJob(HttpExchange exchange) throws IOException {
    System.out.println("ran " + new Scanner(exchange.getRequestBody()).findInLine(".*"));
    byte[] reply = "done".getBytes();
    exchange.sendResponseHeaders(200, reply.length);
    exchange.getResponseBody().write(reply);
    exchange.close();
  }

  public static void main(String[] args) throws IOException {
    // Listen first: jobs may come the moment that the address is listed.
    HttpServer server = HttpServer.create(new InetSocketAddress(0), 0);
    server.createContext("/job", JobExecutor::runJob);
    server.start();

    Executor executor = Executor.onPort("billing", server.getAddress().getPort());
    Registration registration = Client.builder().build().attach(executor);
    // Jobs are still taken until every scheduler has let go of the address.
    Runtime.getRuntime().addShutdownHook(new Thread(registration::close));
    System.out.println("taking jobs at " + registration.address());
  }
}
