package shop;

import java.io.PrintWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.*;
import java.util.concurrent.locks.ReentrantLock;

/** Runs requests that each wait in one way, all at once, and writes their spans as CSV. */
public class Waits {
    interface Work { void run() throws Exception; }

    static final int MS = 400;
    static final List<String> rows = new CopyOnWriteArrayList<>();
    static final List<Thread> threads = new ArrayList<>();
    static volatile long sink;
    static volatile boolean computing = true;

    static long now() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000L + now.getNano();
    }

    static void span(String trace, String name, String kind, Work work) throws Exception {
        long start = now();
        work.run();
        write(trace, name, kind, start, Thread.currentThread().getId());
    }

    static void write(String trace, String name, String kind, long start, long thread) {
        boolean root = kind.equals("SERVER");
        rows.add(String.join(",", trace, root ? "root" : "s" + start, root ? "" : "root", name, kind, "" + start,
            "" + now(), "shop", "java", "" + ProcessHandle.current().pid(), "" + thread));
    }

    static Runnable unchecked(Work work) {
        return () -> { try { work.run(); } catch (Exception error) { throw new IllegalStateException(error); } };
    }

    static void start(String name, Work work) {
        Thread thread = new Thread(unchecked(work), name);
        threads.add(thread);
        thread.start();
    }

    static void request(String name, Work work) {
        start(name, () -> span(name, name, "SERVER", work));
    }

    static void finish() throws Exception {
        for (Thread thread : threads) thread.join();
    }

    static long compute() {
        long x = 1;
        while (computing) x = x * 31 + (x >>> 7); // cpu
        return x;
    }

    static Socket slowPeer() throws Exception {
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket client = new Socket(server.getInetAddress(), server.getLocalPort());
        start("peer", () -> { Thread.sleep(2 * MS); server.accept().getOutputStream().write(1); });
        return client;
    }

    public static void main(String[] arguments) throws Exception {
        // Like any server, it has a thread that stays in native code.
        Thread acceptor = new Thread(unchecked(() -> new ServerSocket(0, 1, InetAddress.getLoopbackAddress()).accept()));
        acceptor.setDaemon(true);
        acceptor.start();

        Object monitor = new Object();
        ReentrantLock lock = new ReentrantLock();
        CompletableFuture<Void> future = new CompletableFuture<>();
        CountDownLatch held = new CountDownLatch(1), waiting = new CountDownLatch(5);
        start("h\u00f6lder", () -> {
            synchronized (monitor) { lock.lock(); held.countDown(); waiting.await(); Thread.sleep(MS); lock.unlock(); }
            future.complete(null);
        });
        held.await();
        request("monitor", () -> {
            waiting.countDown();
            synchronized (monitor) { // monitor
                sink++;
            }
        });
        request("lock", () -> { waiting.countDown(); lock.lock(); lock.unlock(); }); // lock
        request("future", () -> { waiting.countDown(); future.get(); }); // future
        request("async-call", () -> span("async-call", "GET", "CLIENT", () -> { waiting.countDown(); future.get(); }));
        request("inside", () -> span("inside", "render", "INTERNAL", () -> {
            waiting.countDown();
            lock.lock(); lock.unlock(); // inside
        }));
        request("sleep", () -> Thread.sleep(MS)); // sleep
        request("scattered", () -> {
            for (int i = 0; i < 12; i++) {
                span("scattered", "SELECT", "CLIENT", () -> {});
                Thread.sleep(30); // scattered
            }
        });
        request("short", () -> { for (int i = 0; i < 200; i++) Thread.sleep(2); }); // short
        Socket peer = slowPeer();
        request("socket", () -> peer.getInputStream().read()); // socket
        Socket callee = slowPeer();
        request("call", () -> span("call", "GET", "CLIENT", () -> callee.getInputStream().read()));

        // This span begins on a pool's thread, which goes on to other work.
        ExecutorService pool = Executors.newSingleThreadExecutor();
        long[] begun = pool.submit(() -> new long[] {now(), Thread.currentThread().getId()}).get();
        pool.submit(unchecked(() -> span("next", "next", "SERVER", () -> Thread.sleep(MS)))).get(); // next
        write("moved", "moved", "SERVER", begun[0], begun[1]);
        pool.shutdown();
        if (Runtime.version().feature() >= 21) {
            Runnable work = unchecked(() -> span("virtual", "virtual", "SERVER", () ->
                new Semaphore(0).tryAcquire(MS, TimeUnit.MILLISECONDS)));
            threads.add((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work));
        }
        finish();

        request("cpu", () -> sink = compute());
        Thread.sleep(2 * MS);
        computing = false;
        finish();

        Object[] heap = new Object[500_000];
        for (int i = 0; i < heap.length; i++) heap[i] = new int[1];
        request("gc", () -> { for (long end = now() + MS * 1_000_000L; now() < end; ) System.gc(); });
        finish();
        sink = heap.length;

        try (PrintWriter out = new PrintWriter(arguments[0], "UTF-8")) {
            out.println("trace_id,span_id,parent_id,name,kind,start_ns,end_ns,service.name,"
                + "telemetry.sdk.language,process.pid,thread.id");
            rows.forEach(out::println);
        }
    }
}
