package com.example.shop;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.time.Duration;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests that hold a lock while they call a slow partner, and requests that need that lock. */
@RestController
class LocksController {
    private static final double HELD_SECONDS = 0.9;

    private final Partners partners;
    private final Object ratesLock = new Object();
    private final Lock stockLock = new ReentrantLock();
    private final ReadWriteLock settingsLock = new ReentrantReadWriteLock();
    private final Semaphore exportSlots = new Semaphore(1);
    private final Cache<String, String> prices = Caffeine.newBuilder().expireAfterWrite(Duration.ofHours(1)).build();
    private String rates = "";
    private String token = "";
    private String settings = "";
    private int stock;

    LocksController(Partners partners) {
        this.partners = partners;
    }

    @GetMapping("/refresh-rates")
    void refreshRates() {
        synchronized (ratesLock) {
            rates = partners.call(HELD_SECONDS);
        }
    }

    @GetMapping("/synchronized-block")
    String rates() {
        synchronized (ratesLock) { // blame: synchronized-block
            return rates; // blame: synchronized-block-body
        }
    }

    @GetMapping("/refresh-token")
    synchronized void refreshToken() {
        token = partners.call(HELD_SECONDS);
    }

    @GetMapping("/synchronized-method")
    String authorize() {
        return "Bearer " + token(); // blame: synchronized-method
    }

    private synchronized String token() {
        return token; // blame: synchronized-method-body
    }

    @GetMapping("/count-stock")
    void countStock() {
        stockLock.lock();
        try {
            stock = partners.call(HELD_SECONDS).length();
        } finally {
            stockLock.unlock();
        }
    }

    @GetMapping("/reentrant-lock")
    int reserve() {
        stockLock.lock(); // blame: reentrant-lock
        try {
            return --stock;
        } finally {
            stockLock.unlock();
        }
    }

    @GetMapping("/reload-settings")
    void reloadSettings() {
        settingsLock.writeLock().lock();
        try {
            settings = partners.call(HELD_SECONDS);
        } finally {
            settingsLock.writeLock().unlock();
        }
    }

    @GetMapping("/read-lock")
    String settings() {
        settingsLock.readLock().lock(); // blame: read-lock
        try {
            return settings;
        } finally {
            settingsLock.readLock().unlock();
        }
    }

    @GetMapping("/slow-export")
    void slowExport() throws InterruptedException {
        export(HELD_SECONDS);
    }

    @GetMapping("/semaphore")
    void quickExport() throws InterruptedException {
        export(0);
    }

    private void export(double seconds) throws InterruptedException {
        exportSlots.acquire(); // blame: semaphore
        try {
            partners.call(seconds);
        } finally {
            exportSlots.release();
        }
    }

    @GetMapping("/expire-prices")
    void expirePrices() {
        prices.invalidateAll();
    }

    @GetMapping({"/load-price", "/cache-load"})
    String price() {
        return prices.get("desk", product -> partners.call(HELD_SECONDS)); // blame: cache-load
    }
}
