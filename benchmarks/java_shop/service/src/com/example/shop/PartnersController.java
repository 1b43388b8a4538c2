package com.example.shop;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.apache.hc.client5.http.ssl.DefaultClientTlsStrategy;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.ssl.SslBundles;
import org.springframework.http.client.HttpComponentsClientHttpRequestFactory;
import org.springframework.mail.SimpleMailMessage;
import org.springframework.mail.javamail.JavaMailSender;
import org.springframework.retry.support.RetryTemplate;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.HttpServerErrorException;
import org.springframework.web.client.RestTemplate;

/** Requests that call other services. */
@RestController
class PartnersController {
    private final Partners partners;
    private final JavaMailSender mail;
    private final String port;
    private final String bank;
    private final HttpClient jdkClient = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final RestTemplate urlConnection = new RestTemplate();
    private final RestTemplate unpooled;
    private final RetryTemplate retry = RetryTemplate.builder().maxAttempts(3).exponentialBackoff(200, 2, 2000).build();

    PartnersController(
            Partners partners,
            JavaMailSender mail,
            SslBundles bundles,
            @Value("${PEER_PORT}") String port,
            @Value("https://127.0.0.1:${TLS_PORT}") String bank) {
        this.partners = partners;
        this.mail = mail;
        this.port = port;
        this.bank = bank;
        var tls = new DefaultClientTlsStrategy(bundles.getBundle("bank").createSslContext());
        var connections = PoolingHttpClientConnectionManagerBuilder.create().setTlsSocketStrategy(tls).build();
        var http = HttpClients.custom().setConnectionManager(connections).setConnectionReuseStrategy((a, b, c) -> false);
        unpooled = new RestTemplate(new HttpComponentsClientHttpRequestFactory(http.build()));
    }

    private URI peer(String path) {
        return URI.create("http://127.0.0.1:" + port + path);
    }

    @GetMapping("/slow-peer")
    String slowPeer() {
        return partners.call(0.5);
    }

    @GetMapping("/slow-peer-jdk-client")
    String jdkClient() throws Exception {
        return jdkClient.send(HttpRequest.newBuilder(peer("/?delay=0.5")).build(), BodyHandlers.ofString()).body();
    }

    @GetMapping("/slow-peer-url-connection")
    String urlConnection() {
        return urlConnection.getForObject(peer("/?delay=0.5"), String.class);
    }

    @GetMapping("/fan-out")
    void fanOut() {
        var calls = Stream.of(0.2, 0.4, 0.6)
                .map(seconds -> HttpRequest.newBuilder(peer("/?delay=" + seconds)).build())
                .map(request -> jdkClient.sendAsync(request, BodyHandlers.ofString()));
        CompletableFuture.allOf(calls.toArray(CompletableFuture[]::new)).join();
    }

    @GetMapping("/slow-search")
    String slowSearch() {
        return partners.search(1.0);
    }

    @GetMapping("/http-pool")
    String search() {
        return partners.search(0);
    }

    @GetMapping("/slow-body")
    int slowBody() throws Exception {
        var reply = jdkClient.send(HttpRequest.newBuilder(peer("/tokens")).build(), BodyHandlers.ofInputStream());
        try (InputStream body = reply.body()) {
            return body.readAllBytes().length; // blame: slow-body
        }
    }

    @GetMapping("/dns")
    String dns() {
        return unpooled.getForObject("http://slow-dns.test:" + port, String.class); // blame: dns
    }

    @GetMapping("/tls")
    String tls() {
        return unpooled.getForObject(bank, String.class); // blame: tls
    }

    @GetMapping("/connect")
    String connect() {
        String overloaded = "http://127.0.0.1:" + partners.get("/overloaded-port");
        return unpooled.getForObject(overloaded, String.class); // blame: connect
    }

    @GetMapping("/send-mail")
    void sendMail() {
        var message = new SimpleMailMessage();
        message.setFrom("shop@example.com");
        message.setTo("customer@example.com");
        message.setText("Your order has shipped.");
        mail.send(message); // blame: send-mail
    }

    @GetMapping("/converter")
    int converter() throws IOException, InterruptedException {
        Process converter = new ProcessBuilder("sleep", "0.6").start();
        return converter.waitFor(); // blame: converter
    }

    @GetMapping("/spring-retry")
    String springRetry() {
        String path = "/flaky?key=" + UUID.randomUUID();
        return retry.execute(attempt -> partners.get(path)); // blame: spring-retry
    }

    @GetMapping("/retry-backoff")
    String retryBackoff() throws InterruptedException {
        String path = "/flaky?key=" + UUID.randomUUID();
        for (int attempt = 1; ; attempt++) {
            try {
                return partners.get(path);
            } catch (HttpServerErrorException unavailable) {
                Thread.sleep(200L * attempt); // blame: retry-backoff
            }
        }
    }
}
