package com.example.shop;

import io.github.resilience4j.ratelimiter.RateLimiter;
import io.github.resilience4j.ratelimiter.RateLimiterConfig;
import java.time.Duration;
import java.util.Collections;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests that wait for other threads, or for time to pass. */
@RestController
class TasksController {
    private final Orders orders;
    private final Warehouse warehouse;
    private final ExecutorService workers = Executors.newFixedThreadPool(4);
    private final ExecutorService thumbnails = Executors.newSingleThreadExecutor();
    private final RateLimiter quota = RateLimiter.of("carrier", RateLimiterConfig.custom()
            .limitForPeriod(1).limitRefreshPeriod(Duration.ofMillis(300)).build());

    TasksController(Orders orders, Warehouse warehouse) {
        this.orders = orders;
        this.warehouse = warehouse;
    }

    /** Stands for a vendor's SDK that nothing instruments. */
    private static String legacyQuote() {
        try {
            Thread.sleep(600);
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
        return "9.50";
    }

    @GetMapping("/completable-future")
    String completableFuture() {
        var quote = CompletableFuture.supplyAsync(TasksController::legacyQuote, workers);
        String name = orders.customerName(7);
        return name + quote.join(); // blame: completable-future
    }

    @GetMapping("/invoke-all")
    int invokeAll() throws InterruptedException {
        Callable<String> quote = TasksController::legacyQuote;
        return workers.invokeAll(Collections.nCopies(3, quote)).size(); // blame: invoke-all
    }

    @GetMapping("/latch")
    void latch() throws InterruptedException {
        var done = new CountDownLatch(1);
        CompletableFuture.runAsync(TasksController::legacyQuote, workers).thenRun(done::countDown);
        done.await(); // blame: latch
    }

    @GetMapping("/reply-queue")
    String replyQueue() throws InterruptedException {
        BlockingQueue<String> replies = new ArrayBlockingQueue<>(1);
        workers.execute(() -> replies.add(legacyQuote()));
        return replies.poll(5, TimeUnit.SECONDS); // blame: reply-queue
    }

    @GetMapping("/thread-join")
    void threadJoin() throws InterruptedException {
        var thread = new Thread(TasksController::legacyQuote);
        thread.start();
        thread.join(); // blame: thread-join
    }

    @GetMapping("/start-thumbnails")
    void startThumbnails() {
        thumbnails.execute(TasksController::legacyQuote);
        thumbnails.execute(TasksController::legacyQuote);
    }

    @GetMapping("/busy-executor")
    String busyExecutor() throws Exception {
        return thumbnails.submit(() -> orders.customerName(7)).get(); // blame: busy-executor
    }

    @GetMapping("/traced-task")
    String tracedTask() {
        return warehouse.availability().join();
    }

    @GetMapping("/sleep-in-span")
    void settle() throws InterruptedException {
        orders.customerName(7);
        warehouse.settle();
    }

    @GetMapping("/async-sleep")
    void notifyCarrier() throws InterruptedException {
        warehouse.notifyCarrier();
    }

    @GetMapping("/throttled-loop")
    void throttledLoop() throws InterruptedException {
        for (int customer = 1; customer <= 15; customer++) {
            orders.customerName(customer);
            Thread.sleep(40); // blame: throttled-loop
        }
    }

    @GetMapping("/polling")
    void polling() throws InterruptedException {
        Future<String> quote = workers.submit(TasksController::legacyQuote);
        while (!quote.isDone()) {
            Thread.sleep(10); // blame: polling
        }
    }

    @GetMapping("/rate-limiter")
    void rateLimiter() {
        for (int customer = 1; customer <= 4; customer++) {
            RateLimiter.waitForPermission(quota); // blame: rate-limiter
            orders.customerName(customer);
        }
    }
}
