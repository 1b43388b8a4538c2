package com.example.shop;

import java.math.BigDecimal;
import java.util.List;
import org.springframework.jdbc.core.DataClassRowMapper;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Repository;
import org.springframework.transaction.annotation.Transactional;

/** The orders in PostgreSQL. */
@Repository
public class Orders {
    public record Order(int id, int customerId, BigDecimal total) {}

    private final JdbcTemplate jdbc;

    Orders(JdbcTemplate jdbc) {
        this.jdbc = jdbc;
    }

    public String customerName(int id) {
        return jdbc.queryForObject("SELECT name FROM shop_customer WHERE id = ?", String.class, id); // blame: hikari-pool
    }

    public List<Order> all() {
        return jdbc.query("SELECT * FROM shop_order", new DataClassRowMapper<>(Order.class)); // blame: many-rows
    }

    public void report(double seconds) {
        jdbc.queryForList("SELECT pg_sleep(?)", seconds);
    }

    @Transactional
    public void rename(int customer, double seconds) {
        jdbc.update("UPDATE shop_customer SET name = name WHERE id = ?", customer);
        report(seconds);
    }
}
