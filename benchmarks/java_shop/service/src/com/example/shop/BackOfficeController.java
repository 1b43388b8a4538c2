package com.example.shop;

import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.PatternLayout;
import ch.qos.logback.classic.net.SMTPAppender;
import io.opentelemetry.instrumentation.annotations.WithSpan;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.Socket;
import java.net.URI;
import java.util.Collections;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.Phaser;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.StampedLock;
import java.util.zip.GZIPOutputStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringSerializer;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.cache.Cache;
import org.springframework.cache.concurrent.ConcurrentMapCache;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** The back office's requests, which wait in less common ways. */
@RestController
class BackOfficeController {
    private final Partners partners;
    private final int peerPort;
    private final Logger audit = (Logger) LoggerFactory.getLogger("audit");
    private final Producer<String, String> payments;
    private final Producer<String, String> archive;
    private final StampedLock indexLock = new StampedLock();
    private final Cache taxRates = new ConcurrentMapCache("tax-rates");
    private final ForkJoinPool reports = new ForkJoinPool(2);
    private final ExecutorService workers = Executors.newCachedThreadPool();

    BackOfficeController(
            Partners partners,
            @Value("${PEER_PORT}") int peerPort,
            @Value("${MAIL_PORT}") int mailPort,
            @Value("${KAFKA_PROXIED}") String proxied,
            @Value("${KAFKA_DOWN}") String down) {
        this.partners = partners;
        this.peerPort = peerPort;
        var text = new StringSerializer();
        payments = new KafkaProducer<>(Map.of("bootstrap.servers", proxied, "transactional.id", "payments"), text, text);
        payments.initTransactions();
        archive = new KafkaProducer<>(Map.of("bootstrap.servers", down, "max.block.ms", 700), text, text);
        mailErrors(mailPort);
    }

    private void mailErrors(int port) {
        var layout = new PatternLayout();
        layout.setContext(audit.getLoggerContext());
        layout.setPattern("%msg%n");
        layout.start();
        var appender = new SMTPAppender();
        appender.setContext(audit.getLoggerContext());
        appender.setSMTPHost("127.0.0.1");
        appender.setSMTPPort(port);
        appender.setLocalhost("shop");
        appender.setFrom("shop@example.com");
        appender.addTo("office@example.com");
        appender.setLayout(layout);
        appender.setAsynchronousSending(false);
        appender.start();
        audit.addAppender(appender);
    }

    /** Stands for a vendor's SDK that nothing instruments. */
    private static void legacyReport() {
        LockSupport.parkNanos(600_000_000L);
    }

    @GetMapping("/commit-transaction")
    void pay() {
        payments.beginTransaction();
        payments.send(new ProducerRecord<>("shop-orders", "paid"));
        payments.commitTransaction(); // blame: commit-transaction
    }

    @GetMapping("/partitions-for")
    boolean archiveIsUp() {
        try {
            return !archive.partitionsFor("shop-orders").isEmpty(); // blame: partitions-for
        } catch (TimeoutException clusterIsDown) {
            return false;
        }
    }

    @GetMapping("/rebuild-index")
    void rebuildIndex() {
        long stamp = indexLock.writeLock();
        try {
            partners.call(0.9);
        } finally {
            indexLock.unlockWrite(stamp);
        }
    }

    @GetMapping("/stamped-lock")
    void readIndex() {
        long stamp = indexLock.readLock(); // blame: stamped-lock
        indexLock.unlockRead(stamp);
    }

    @GetMapping("/expire-tax-rates")
    void expireTaxRates() {
        taxRates.clear();
    }

    @GetMapping({"/load-tax-rate", "/spring-cache"})
    String taxRate() {
        return taxRates.get("standard", () -> partners.call(0.9)); // blame: spring-cache
    }

    @GetMapping("/fork-join")
    void forkJoin() {
        reports.submit(BackOfficeController::legacyReport).join(); // blame: fork-join
    }

    @GetMapping("/phaser")
    void phaser() {
        var parts = new Phaser(2);
        workers.execute(() -> {
            legacyReport();
            parts.arrive();
        });
        parts.arriveAndAwaitAdvance(); // blame: phaser
    }

    @GetMapping("/object-wait")
    String objectWait() throws InterruptedException {
        var reply = new StringBuilder();
        workers.execute(() -> {
            legacyReport();
            synchronized (reply) {
                reply.append("done").notifyAll();
            }
        });
        synchronized (reply) {
            while (reply.isEmpty()) {
                reply.wait(); // blame: object-wait
            }
            return reply.toString();
        }
    }

    @GetMapping("/process-output")
    byte[] processOutput() throws IOException {
        try (InputStream output = new ProcessBuilder("sleep", "0.6").start().getInputStream()) {
            return output.readAllBytes(); // blame: process-output
        }
    }

    @GetMapping("/download")
    int download() throws IOException {
        try (InputStream body = URI.create("http://127.0.0.1:" + peerPort + "/tokens").toURL().openStream()) {
            return body.readAllBytes().length; // blame: download
        }
    }

    @GetMapping("/log-appender")
    void logAppender() {
        audit.error("A refund was refused"); // blame: log-appender
    }

    @GetMapping("/compression")
    void compression() throws IOException {
        var page = new byte[1 << 20];
        new Random(1).nextBytes(page);
        try (var backup = new GZIPOutputStream(OutputStream.nullOutputStream(), 1 << 16)) {
            for (int number = 0; number < 30; number++) {
                backup.write(page); // blame: compression
            }
        }
    }

    @GetMapping("/traced-calls")
    void tracedCalls() throws InterruptedException {
        Callable<String> call = () -> partners.call(0.5);
        workers.invokeAll(Collections.nCopies(3, call));
    }

    @GetMapping("/traced-socket")
    int tracedSocket() throws IOException {
        return askMainframe();
    }

    @WithSpan
    private int askMainframe() throws IOException {
        try (var socket = new Socket("127.0.0.1", peerPort)) {
            socket.getOutputStream().write("GET /?delay=0.5 HTTP/1.0\r\n\r\n".getBytes());
            return socket.getInputStream().readAllBytes().length;
        }
    }
}
