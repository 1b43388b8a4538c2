import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * The silent stall: 124 consumers hand product changes to one bulk writer, and one update fails.
 * It prints how many are written each second. With `--separate-pool` it has the cure.
 */
public class Indexer {
    static final int CONSUMERS = 124;
    static final int MOVED_PRODUCT = 450; // its category has changed, so its update fails on the new shard
    static final AtomicInteger written = new AtomicInteger();

    /** After the design of Elasticsearch's BulkProcessor: a flush timer, one request in flight, and retries. */
    static class BulkWriter {
        private final ScheduledExecutorService scheduler = scheduler("bulk-scheduler-1");
        private final ScheduledExecutorService retries;
        private final ExecutorService io = Executors.newSingleThreadExecutor(job -> new Thread(job, "bulk-io-1"));
        private final Semaphore inFlight = new Semaphore(1);
        private List<Integer> batch = new ArrayList<>();

        BulkWriter(boolean separatePool) {
            retries = separatePool ? scheduler("bulk-retry-1") : scheduler; // the cure is this one line
            scheduler.scheduleWithFixedDelay(this::flush, 1000, 1000, MILLISECONDS);
        }

        synchronized void add(int product) {
            batch.add(product);
        }

        synchronized void flush() {
            List<Integer> products = batch;
            batch = new ArrayList<>();
            inFlight.acquireUninterruptibly();
            io.execute(() -> send(products, 2));
        }

        private void send(List<Integer> products, int retriesLeft) {
            List<Integer> failed = index(products);
            if (failed.isEmpty() || retriesLeft == 0) {
                inFlight.release();
            } else { // the retry keeps the permit
                retries.schedule(() -> io.execute(() -> send(failed, retriesLeft - 1)), 800, MILLISECONDS);
            }
        }

        private static ScheduledExecutorService scheduler(String name) {
            return Executors.newSingleThreadScheduledExecutor(job -> new Thread(job, name));
        }
    }

    /** Stands in for the search cluster, and returns the products that failed. */
    static List<Integer> index(List<Integer> products) {
        List<Integer> failed = products.stream().filter(product -> product == MOVED_PRODUCT).toList();
        written.addAndGet(products.size() - failed.size());
        return failed;
    }

    static void consume(BulkWriter writer, AtomicInteger products) {
        while (true) {
            LockSupport.parkNanos(MILLISECONDS.toNanos(400)); // stands in for a poll
            writer.add(products.incrementAndGet());
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        var writer = new BulkWriter(List.of(arguments).contains("--separate-pool"));
        var products = new AtomicInteger();
        for (int number = 1; number <= CONSUMERS; number++) {
            new Thread(() -> consume(writer, products), "consumer-" + number).start();
        }
        Thread.sleep(500); // so that a count does not race with a flush
        while (true) {
            Thread.sleep(1000);
            System.out.println(written.getAndSet(0));
        }
    }
}
