import java.util.concurrent.*;
import java.util.concurrent.locks.*;

/** The program behind the jdk*.txt dumps. Its argument is "stuck" or "busy". */
public class Stuck {
    static final CountDownLatch BOTH_LOADING = new CountDownLatch(2);
    static class Left { static { meet(BOTH_LOADING); Right.touch(); } static void touch() {} }
    static class Right { static { meet(BOTH_LOADING); Left.touch(); } static void touch() {} }

    interface Body { void run() throws Exception; }

    static Thread start(String name, Body body) {
        Thread thread = new Thread(() -> {
            try { body.run(); } catch (Exception error) { throw new IllegalStateException(error); }
        }, name);
        thread.start();
        return thread;
    }

    static void meet(CountDownLatch latch) {
        latch.countDown();
        try { latch.await(); } catch (InterruptedException error) { throw new IllegalStateException(error); }
    }

    static void stuck() throws Exception {
        Lock a = new ReentrantLock(), b = new ReentrantLock();
        CountDownLatch both = new CountDownLatch(2);
        start("transfer-b", () -> { b.lock(); meet(both); a.lock(); });
        start("transfer-a", () -> { a.lock(); meet(both); b.lock(); });

        start("load-left", Left::touch);
        start("load-right", Right::touch);

        Object mailbox = new Object();
        start("woken", () -> { synchronized (mailbox) { mailbox.wait(); } });
        Thread.sleep(200);
        start("notifier", () -> { synchronized (mailbox) { mailbox.notifyAll(); Thread.sleep(600000); } });

        ExecutorService pool = Executors.newFixedThreadPool(2);
        CountDownLatch full = new CountDownLatch(2);
        for (int i = 0; i < 2; i++) pool.submit(() -> { meet(full); return pool.submit(() -> 1).get(); });
    }

    static void busy() {
        Lock turn = new ReentrantLock(true);
        for (int i = 0; i < 6; i++) {
            start("taker-" + i, () -> {
                while (true) { turn.lock(); try { Thread.sleep(7); } finally { turn.unlock(); } }
            });
        }
    }

    public static void main(String[] arguments) throws Exception {
        BlockingQueue<Object> jobs = new LinkedBlockingQueue<>();
        Executors.newSingleThreadExecutor().submit(jobs::take);
        Executors.newSingleThreadExecutor().submit(() -> { new CountDownLatch(1).await(); return 0; });
        Object bell = new Object();
        for (int i = 0; i < 3; i++) start("listener-" + i, () -> { synchronized (bell) { bell.wait(); } });
        if (arguments[0].equals("stuck")) stuck(); else busy();
        Thread.sleep(300);
        System.out.println("ready");
    }
}
