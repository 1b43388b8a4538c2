import com.fasterxml.jackson.databind.ObjectMapper;
import com.zaxxer.hikari.HikariDataSource;
import java.io.*;
import java.lang.management.*;
import java.net.*;
import java.nio.file.*;
import java.sql.Connection;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.*;
import javax.sql.DataSource;
import org.apache.kafka.clients.producer.*;
import org.springframework.boot.actuate.management.ThreadDumpEndpoint;
import redis.clients.jedis.*;

/** Hangs after public bug reports, and healthy services that look like them. Its argument names a method. */
public class Hangs {
    interface Body { void run() throws Exception; }

    static final List<Object> KEPT = new Vector<>();
    static final String H2 = "jdbc:h2:mem:shop";

    static Runnable unchecked(Body body) {
        return () -> { try { body.run(); } catch (Exception error) { error.printStackTrace(); } };
    }

    static void start(String name, Body body) { new Thread(unchecked(body), name).start(); }

    static void virtual(String name, Body body) throws Exception {
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, unchecked(body))).setName(name);
    }

    /** Runs this many requests on a pool of ten. */
    static void requests(int count, Body body) {
        int[] made = {0};
        ThreadPoolExecutor pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(10, job -> new Thread(job, "web-" + ++made[0]));
        pool.prestartAllCoreThreads();
        for (int i = 0; i < count; i++) pool.execute(unchecked(body));
    }

    static void meet(CountDownLatch latch) {
        latch.countDown();
        try { latch.await(); } catch (InterruptedException error) { throw new IllegalStateException(error); }
    }

    static void nap(long millis) {
        try { Thread.sleep(millis); } catch (InterruptedException error) { throw new IllegalStateException(error); }
    }

    /** A port that takes connections and never answers. */
    static int silent() throws IOException {
        ServerSocket server = new ServerSocket(0, 99, InetAddress.getLoopbackAddress());
        KEPT.add(server);
        return server.getLocalPort();
    }

    /** A web server that answers after this long. */
    static String web(long millis) throws IOException {
        var server = com.sun.net.httpserver.HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 99);
        server.createContext("/", call -> { nap(millis); call.sendResponseHeaders(200, 1); call.getResponseBody().write(1); call.close(); });
        server.setExecutor(Executors.newCachedThreadPool());
        server.start();
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    static DataSource hikari(String url) {
        HikariDataSource pool = new HikariDataSource();
        pool.setJdbcUrl(url);
        pool.setMaximumPoolSize(2);
        pool.setConnectionTimeout(600_000);
        return pool;
    }

    static void leak(DataSource pool) { requests(8, () -> KEPT.add(pool.getConnection())); }

    static void hikariLeak() { leak(hikari(H2)); }

    static void hikariSlowQuery() throws Exception {
        DataSource pool = hikari(System.getenv("POSTGRES"));
        requests(8, () -> { try (Connection c = pool.getConnection()) { c.createStatement().execute("select pg_sleep(20)"); } });
    }

    static void hikariBusy() {
        DataSource pool = hikari(System.getenv("POSTGRES"));
        requests(8, () -> { while (true) try (Connection c = pool.getConnection()) { c.createStatement().execute("select pg_sleep(0.02)"); } });
    }

    static void hikariLockOrder() throws Exception {
        DataSource pool = hikari(H2);
        Object cache = new Object();
        CountDownLatch taken = new CountDownLatch(3);
        start("refresh", () -> { synchronized (cache) { meet(taken); pool.getConnection(); } });
        requests(2, () -> { try (Connection c = pool.getConnection()) { meet(taken); synchronized (cache) { c.commit(); } } });
    }

    static void dbcpLeak() {
        var pool = new org.apache.commons.dbcp2.BasicDataSource();
        pool.setUrl(H2);
        pool.setMaxTotal(2);
        leak(pool);
    }

    static void c3p0Leak() {
        var pool = new com.mchange.v2.c3p0.ComboPooledDataSource();
        pool.setJdbcUrl(H2);
        pool.setMinPoolSize(2);
        pool.setMaxPoolSize(2);
        leak(pool);
    }

    static void druidLeak() {
        var pool = new com.alibaba.druid.pool.DruidDataSource();
        pool.setUrl(H2);
        pool.setMaxActive(2);
        leak(pool);
    }

    static void tomcatJdbcLeak() {
        var pool = new org.apache.tomcat.jdbc.pool.DataSource();
        pool.setUrl(H2);
        pool.setDriverClassName("org.h2.Driver");
        pool.setMaxActive(2);
        pool.setMaxWait(600_000);
        leak(pool);
    }

    static void httpLeak() throws Exception {
        String url = web(0);
        var client = org.apache.http.impl.client.HttpClients.createDefault();
        requests(8, () -> KEPT.add(client.execute(new org.apache.http.client.methods.HttpGet(url))));
    }

    static void httpLeakOneThread() throws Exception {
        String url = web(0);
        var client = org.apache.http.impl.client.HttpClients.createDefault();
        start("crawler", () -> { while (true) KEPT.add(client.execute(new org.apache.http.client.methods.HttpGet(url))); });
    }

    static void http5SilentServer() throws Exception {
        String url = "http://127.0.0.1:" + silent();
        var client = org.apache.hc.client5.http.impl.classic.HttpClients.createDefault();
        requests(9, () -> client.execute(new org.apache.hc.client5.http.classic.methods.HttpGet(url), reply -> 0));
    }

    static void jedisLeak() {
        JedisPoolConfig settings = new JedisPoolConfig();
        settings.setMaxTotal(2);
        JedisPool pool = new JedisPool(settings, "127.0.0.1", Integer.parseInt(System.getenv("REDIS")));
        requests(8, () -> pool.getResource().get("cart"));
    }

    static void jedisListeners() {
        for (int i = 0; i < 4; i++) {
            start("jobs-" + i, () -> new Jedis("127.0.0.1", Integer.parseInt(System.getenv("REDIS"))).blpop(0, "jobs"));
        }
    }

    static void silentSocket() throws Exception {
        URL url = new URL("http://127.0.0.1:" + silent());
        requests(10, () -> url.openStream().read());
    }

    static void silentJdkClient() throws Exception {
        var request = java.net.http.HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + silent())).build();
        var client = java.net.http.HttpClient.newHttpClient();
        requests(6, () -> client.send(request, java.net.http.HttpResponse.BodyHandlers.discarding()));
    }

    static void socketBusy() throws Exception {
        URL url = new URL(web(30));
        requests(10, () -> { while (true) try (InputStream reply = url.openStream()) { reply.readAllBytes(); } });
    }

    static void idleConnections() throws Exception {
        ServerSocket server = new ServerSocket(0, 99, InetAddress.getLoopbackAddress());
        for (int i = 0; i < 6; i++) KEPT.add(new Socket(server.getInetAddress(), server.getLocalPort()));
        requests(6, () -> new BufferedReader(new InputStreamReader(server.accept().getInputStream())).readLine());
    }

    static Producer<byte[], byte[]> producer(String broker) {
        var bytes = new org.apache.kafka.common.serialization.ByteArraySerializer();
        return new KafkaProducer<>(Map.of("bootstrap.servers", broker, "buffer.memory", 65536), bytes, bytes);
    }

    static ProducerRecord<byte[], byte[]> order() { return new ProducerRecord<>("orders", new byte[9000]); }

    static void kafkaMetadata() throws Exception {
        var producer = producer("127.0.0.1:" + silent());
        requests(6, () -> producer.send(order()));
    }

    static void kafkaBuffer() throws Exception {
        var producer = producer(System.getenv("KAFKA"));
        producer.send(order()).get();
        producer.send(order(), (sent, error) -> nap(600_000));
        requests(6, () -> { while (true) producer.send(order()); });
    }

    static void kafkaGetInCallback() throws Exception {
        var producer = producer(System.getenv("KAFKA"));
        producer.send(order()).get();
        producer.send(order(), (sent, error) -> unchecked(() -> producer.send(order()).get()).run());
        nap(500);
        requests(2, () -> producer.send(order()).get());
    }

    static void kafkaBusy() throws Exception {
        var producer = producer(System.getenv("KAFKA"));
        producer.send(order()).get();
        requests(6, () -> { while (true) { producer.send(order()).get(); } });
    }

    static final CountDownLatch LOADING = new CountDownLatch(2);
    static class Shape { static { meet(LOADING); nap(300); } static final Shape NONE = new Circle(); }
    static class Circle extends Shape {}

    static void subclassInit() {
        start("load-shape", () -> KEPT.add(Shape.NONE));
        start("load-circle", () -> { meet(LOADING); new Circle(); });
    }

    static class Registry { static { meet(LOADING); synchronized (Hangs.class) { KEPT.add(1); } } static void touch() {} }

    static void initAndMonitor() {
        start("load-registry", () -> Registry.touch());
        start("configure", () -> { synchronized (Hangs.class) { meet(LOADING); Registry.touch(); } });
    }

    static class Table {
        static { unchecked(() -> Executors.newSingleThreadExecutor().submit(() -> Table.row()).get()).run(); }
        static int row() { return 1; }
    }

    static void initAwaitsWorker() { start("load-table", () -> Table.row()); }

    static void lockUpgrade() {
        ReadWriteLock lock = new ReentrantReadWriteLock();
        start("upgrade", () -> { lock.readLock().lock(); lock.writeLock().lock(); });
        nap(200);
        requests(4, () -> lock.readLock().lock());
    }

    static void fullQueue() {
        BlockingQueue<Object> events = new ArrayBlockingQueue<>(1);
        requests(8, () -> events.put(1));
    }

    static void log4jToString() {
        org.apache.log4j.BasicConfigurator.configure();
        var log = org.apache.log4j.Logger.getRootLogger();
        Object account = new Object() { public String toString() { meet(LOADING); synchronized (this) { return "a"; } } };
        start("report", () -> log.info(account));
        start("deposit", () -> { synchronized (account) { meet(LOADING); log.info("paid"); } });
    }

    static void mixed() {
        Lock ledger = new ReentrantLock();
        Object stock = new Object(), bell = new Object();
        start("billing", () -> { ledger.lock(); meet(LOADING); synchronized (stock) { KEPT.add(1); } });
        start("shipping", () -> { synchronized (stock) { meet(LOADING); ledger.lock(); } });
        start("listener", () -> { synchronized (bell) { bell.wait(); } });
        nap(200);
        requests(3, () -> { synchronized (stock) { KEPT.add(1); } });
    }

    static void virtualPool() throws Exception {
        DataSource pool = hikari(H2);
        for (int i = 0; i < 8; i++) virtual("", () -> KEPT.add(pool.getConnection()));
    }

    static void virtualSocket() throws Exception {
        URL url = new URL("http://127.0.0.1:" + silent());
        for (int i = 0; i < 8; i++) virtual("", () -> url.openStream().read());
    }

    static void virtualLocks() throws Exception {
        Lock a = new ReentrantLock(), b = new ReentrantLock();
        virtual("billing", () -> { a.lock(); meet(LOADING); b.lock(); });
        virtual("shipping", () -> { b.lock(); meet(LOADING); a.lock(); });
    }

    /** On JDK 21, threads that park inside `synchronized` keep every carrier from the lock's holder. */
    static void virtualPinned() throws Exception {
        Lock lock = new ReentrantLock(true);
        virtual("holder", () -> { lock.lock(); nap(500); lock.unlock(); });
        nap(200);
        for (int i = 0; i < 4; i++) virtual("pinned-" + i, () -> { synchronized (new Object()) { lock.lock(); lock.unlock(); } });
    }

    static void virtualIdle() throws Exception {
        BlockingQueue<Object> jobs = new LinkedBlockingQueue<>();
        for (int i = 0; i < 8; i++) virtual("", () -> jobs.take());
        for (int i = 0; i < 8; i++) virtual("", () -> { while (true) nap(50); });
    }

    /** Each line of standard input names a file, which gets the dumps that a JVM can take of itself. */
    public static void main(String[] arguments) throws Exception {
        Hangs.class.getDeclaredMethod(arguments[0]).invoke(null);
        System.out.println("ready");
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); System.out.println("written")) {
            String file = input.nextLine();
            ThreadMXBean threads = ManagementFactory.getThreadMXBean();
            StringBuilder text = new StringBuilder();
            for (ThreadInfo thread : threads.dumpAllThreads(true, true)) text.append(thread);
            Files.writeString(Path.of(file + ".mxbean.txt"), text);
            new com.codahale.metrics.jvm.ThreadDump(threads).dump(new FileOutputStream(file + ".dropwizard.txt"));
            if (Runtime.version().feature() < 17) continue;
            Files.writeString(Path.of(file + ".actuator.txt"), new ThreadDumpEndpoint().textThreadDump());
            new ObjectMapper().writeValue(new File(file + ".actuator.json"), new ThreadDumpEndpoint().threadDump());
        }
    }
}
