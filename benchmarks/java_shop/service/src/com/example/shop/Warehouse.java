package com.example.shop;

import io.opentelemetry.instrumentation.annotations.WithSpan;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.annotation.Async;
import org.springframework.stereotype.Service;

/** Work that has a span or a thread of its own. */
@Service
public class Warehouse {
    private final Partners partners;

    Warehouse(Partners partners) {
        this.partners = partners;
    }

    @Async
    public CompletableFuture<String> availability() {
        return CompletableFuture.completedFuture(partners.call(0.5));
    }

    @WithSpan
    public void settle() throws InterruptedException {
        TimeUnit.MILLISECONDS.sleep(500); // blame: sleep-in-span
    }

    @Async
    @WithSpan
    public void notifyCarrier() throws InterruptedException {
        partners.call(0);
        Thread.sleep(400); // blame: async-sleep
        partners.call(0);
    }

    @WithSpan
    public double planRoute() {
        return ComputeController.rank(ComputeController.PRODUCTS);
    }
}
