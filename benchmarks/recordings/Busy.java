import java.io.PrintWriter;
import java.time.Instant;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;

/**
 * Serves requests that compute and wait under deep stacks, and writes their spans.
 * Arguments: threads, requests a thread, waits a request, microseconds a wait, and steps of work a wait.
 * Prints the process's CPU seconds and the elapsed seconds of those requests.
 */
public class Busy {
    static int waits, micros, steps;
    static volatile long sink;

    // Twelve forks give 4,096 distinct stacks, each 50 frames deep.
    static void descend(int depth, int path) {
        if (depth == 0) serve();
        else if ((path & 1) == 0) descend(depth - 1, path >> 1);
        else descend(depth - 1, path >> 1);
    }

    static void serve() {
        for (int i = 0; i < waits; i++) {
            long x = sink;
            for (int step = 0; step < steps; step++) x = x * 31 + (x >>> 7) + 1;
            sink = x;
            LockSupport.parkNanos(Busy.class, micros * 1000L);
        }
    }

    static long now() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000L + now.getNano();
    }

    static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().get().toNanos();
    }

    public static void main(String[] arguments) throws Exception {
        Thread[] threads = new Thread[Integer.parseInt(arguments[0])];
        int requests = Integer.parseInt(arguments[1]);
        waits = Integer.parseInt(arguments[2]);
        micros = Integer.parseInt(arguments[3]);
        steps = Integer.parseInt(arguments[4]);
        Queue<long[]> spans = new ConcurrentLinkedQueue<>();
        long began = now(), beganCpu = cpu();
        for (int i = 0; i < threads.length; i++) {
            threads[i] = new Thread(() -> {
                for (int request = 0; request < requests; request++) {
                    long start = now();
                    descend(48, ThreadLocalRandom.current().nextInt(4096));
                    spans.add(new long[] {start, now(), Thread.currentThread().getId()});
                }
            });
            threads[i].start();
        }
        for (Thread thread : threads) thread.join();
        System.out.println((cpu() - beganCpu) / 1e9 + " " + (now() - began) / 1e9);
        try (PrintWriter out = new PrintWriter("spans.csv")) {
            out.println("trace_id,span_id,parent_id,name,kind,start_ns,end_ns,service.name,thread.id");
            for (long[] span : spans) {
                out.println("t" + span[0] + span[2] + ",a,,GET /,SERVER," + span[0] + "," + span[1] + ",busy," + span[2]);
            }
        }
    }
}
