package com.example.shop;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests that publish to Kafka, and a listener. */
@RestController
class EventsController {
    private final Orders orders;
    private final KafkaTemplate<String, String> kafka;
    private final KafkaTemplate<String, String> views;
    private final KafkaTemplate<String, String> batching;
    private final KafkaTemplate<String, String> standby;
    private final Producer<String, String> ledger;
    private final Producer<String, String> exports;

    EventsController(
            Orders orders,
            KafkaTemplate<String, String> kafka,
            @Value("${KAFKA_DIRECT}") String direct,
            @Value("${KAFKA_PROXIED}") String proxied,
            @Value("${KAFKA_DOWN}") String down) {
        this.orders = orders;
        this.kafka = kafka;
        views = template(settings(direct, Map.of()));
        batching = template(settings(direct, Map.of("linger.ms", 600)));
        standby = template(settings(down, Map.of("max.block.ms", 700)));
        ledger = new KafkaProducer<>(settings(proxied, Map.of()));
        exports = new KafkaProducer<>(settings(proxied, Map.of("buffer.memory", 100_000)));
    }

    private static Map<String, Object> settings(String servers, Map<String, Object> more) {
        Map<String, Object> settings = new HashMap<>(more);
        settings.put("bootstrap.servers", servers);
        settings.put("key.serializer", StringSerializer.class);
        settings.put("value.serializer", StringSerializer.class);
        return settings;
    }

    private static KafkaTemplate<String, String> template(Map<String, Object> settings) {
        return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(settings));
    }

    @GetMapping({"/fast", "/warm-up"})
    String view() {
        String name = orders.customerName(7);
        views.send("shop-views", name);
        return name;
    }

    @GetMapping("/prompt-ack")
    void promptAck() throws Exception {
        views.send("shop-orders", orders.customerName(7)).get();
    }

    @GetMapping("/fire-and-forget")
    void fireAndForget() {
        kafka.send("shop-orders", orders.customerName(7));
        orders.report(0.3);
    }

    @GetMapping("/template-get")
    void templateGet() throws Exception {
        String name = orders.customerName(7);
        kafka.send("shop-orders", name).get(10, TimeUnit.SECONDS); // blame: template-get
    }

    @GetMapping("/template-join")
    String templateJoin() {
        var sent = kafka.send("shop-orders", "paid");
        String name = orders.customerName(7);
        sent.join(); // blame: template-join
        return name;
    }

    @GetMapping("/template-flush")
    void templateFlush() {
        for (int item = 0; item < 3; item++) {
            kafka.send("shop-orders", "item " + item);
        }
        kafka.flush(); // blame: template-flush
    }

    @GetMapping("/producer-get")
    long producerGet() throws Exception {
        var sent = ledger.send(new ProducerRecord<>("shop-orders", orders.customerName(7)));
        return sent.get().offset(); // blame: producer-get
    }

    @GetMapping("/linger")
    void linger() throws Exception {
        batching.send("shop-orders", "shipped").get(); // blame: linger
    }

    @GetMapping("/no-metadata")
    String noMetadata() {
        try {
            standby.send("shop-orders", orders.customerName(7)); // blame: no-metadata
            return "sent";
        } catch (KafkaException clusterIsDown) {
            return "not sent";
        }
    }

    @GetMapping("/full-buffer")
    void fullBuffer() {
        for (int page = 0; page < 3; page++) {
            exports.send(new ProducerRecord<>("shop-orders", "x".repeat(40_000))); // blame: full-buffer
        }
    }

    @GetMapping("/listener-sleep")
    void refund() {
        views.send("shop-refunds", "7");
    }

    @KafkaListener(topics = "shop-refunds", groupId = "${random.uuid}")
    void onRefund(String customer) throws InterruptedException {
        orders.customerName(Integer.parseInt(customer));
        Thread.sleep(500); // blame: listener-sleep
    }
}
