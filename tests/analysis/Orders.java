import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends a record for each request. /wait waits for the ack, and /forget does not. */
public class Orders {
  public static void main(String[] arguments) throws Exception {
    var producer = new KafkaProducer<>(
        Map.<String, Object>of("bootstrap.servers", arguments[1]), new StringSerializer(), new StringSerializer());
    String topic = arguments[2];
    // The first send fetches metadata, which would be a wait of its own.
    producer.send(new ProducerRecord<>(topic, "first")).get();

    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
    for (String path : new String[] {"/wait", "/forget"}) {
      server.createContext(path, exchange -> {
        var ack = producer.send(new ProducerRecord<>(topic, "order"));
        try {
          if (path.equals("/wait")) ack.get();
        } catch (Exception failure) {
          throw new IllegalStateException(failure);
        }
        exchange.sendResponseHeaders(200, -1);
        exchange.close();
      });
    }
    server.start();
    System.out.println("orders is ready");
  }
}
