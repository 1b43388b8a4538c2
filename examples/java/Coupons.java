import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.opentelemetry.instrumentation.annotations.WithSpan;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringSerializer;

/** The hidden Kafka wait: an endpoint whose steps take 11 ms, and which then waits for the broker's ack. */
public class Coupons {
    static final Producer<String, String> producer = new KafkaProducer<>(
            Map.of("bootstrap.servers", System.getenv("KAFKA")), new StringSerializer(), new StringSerializer());

    public static void main(String[] arguments) throws IOException {
        producer.partitionsFor("coupon-issued"); // connects
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/coupons", Coupons::handle);
        server.setExecutor(Executors.newFixedThreadPool(32));
        server.start();
    }

    static void handle(HttpExchange exchange) throws IOException {
        int status = 201;
        try {
            issue(exchange.getRequestURI().getQuery());
        } catch (Exception error) {
            error.printStackTrace();
            status = 500;
        }
        exchange.sendResponseHeaders(status, -1);
        exchange.close();
    }

    static void issue(String user) throws Exception {
        checkUser();
        checkStock();
        saveCoupon();
        var event = new ProducerRecord<>("coupon-issued", user, UUID.randomUUID().toString());
        producer.send(event).get();
    }

    /** For the cure, which does not wait: `producer.send(event, Coupons::logFailure)`. */
    static void logFailure(RecordMetadata sent, Exception error) {
        if (error != null) {
            error.printStackTrace();
        }
    }

    // Each of these stands in for a query.

    @WithSpan("check user")
    static void checkUser() throws InterruptedException {
        Thread.sleep(3);
    }

    @WithSpan("check stock")
    static void checkStock() throws InterruptedException {
        Thread.sleep(4);
    }

    @WithSpan("save coupon")
    static void saveCoupon() throws InterruptedException {
        Thread.sleep(4);
    }
}
