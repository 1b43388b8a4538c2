import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URL;

/** A checkout that calls two other endpoints. With ?slow, it waits 4 s between the calls. */
public class Checkout {
  public static void main(String[] arguments) throws IOException {
    int port = Integer.parseInt(arguments[0]);
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
    server.setExecutor(java.util.concurrent.Executors.newCachedThreadPool());
    server.createContext("/stock", exchange -> {
      exchange.sendResponseHeaders(200, -1);
      exchange.close();
    });
    server.createContext("/checkout", exchange -> {
      URL stock = new URL("http://127.0.0.1:" + port + "/stock");
      stock.openStream().close();
      if ("slow".equals(exchange.getRequestURI().getQuery())) {
        try {
          Thread.sleep(4000);
        } catch (InterruptedException interrupted) {
          throw new IOException(interrupted);
        }
      }
      stock.openStream().close();
      exchange.sendResponseHeaders(200, -1);
      exchange.close();
    });
    // The first call loads the agent's classes, which on a busy machine is a long gap of its own.
    server.start();
    new URL("http://127.0.0.1:" + port + "/stock").openStream().close();
    System.out.println("ready");
  }
}
