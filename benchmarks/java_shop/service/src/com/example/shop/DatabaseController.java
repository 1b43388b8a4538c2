package com.example.shop;

import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests that use the database. */
@RestController
class DatabaseController {
    private final Orders orders;

    DatabaseController(Orders orders) {
        this.orders = orders;
    }

    @GetMapping({"/customer", "/hikari-pool"})
    String customer() {
        return orders.customerName(7);
    }

    @GetMapping("/slow-query")
    void slowQuery() {
        orders.report(0.5);
    }

    @GetMapping("/slow-report")
    void slowReport() {
        orders.report(1.2);
    }

    @GetMapping("/many-slow-queries")
    void manySlowQueries() {
        for (int day = 0; day < 12; day++) {
            orders.report(0.05);
        }
    }

    @GetMapping("/lock-row")
    void lockRow() {
        orders.rename(1, 0.9);
    }

    @GetMapping("/locked-row")
    void lockedRow() {
        orders.rename(1, 0);
    }

    @GetMapping("/hikari-transaction")
    void transaction() {
        orders.rename(2, 0); // blame: hikari-transaction
    }

    @GetMapping("/many-rows")
    int manyRows() {
        return orders.all().size();
    }
}
