package com.example.shop;

import com.fasterxml.jackson.databind.ObjectMapper;
import freemarker.template.Configuration;
import freemarker.template.Template;
import java.io.IOException;
import java.io.Writer;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.springframework.security.crypto.bcrypt.BCryptPasswordEncoder;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Requests that compute, or that meet a garbage collection. */
@RestController
public class ComputeController {
    public record Product(int id, String name, double price, Instant added) {}

    static final List<Product> PRODUCTS =
            IntStream.range(0, 5000).mapToObj(n -> new Product(n, "Desk " + n, n / 7.0, Instant.now())).toList();
    private static final Pattern ADDRESS = Pattern.compile("(.*),(.*),(.*),(.*) \\d{5}");

    private final Orders orders;
    private final Warehouse warehouse;
    private final ObjectMapper json;
    private final BCryptPasswordEncoder passwords = new BCryptPasswordEncoder(13);
    private final Template priceList;
    private Map<Integer, List<String>> catalog;

    ComputeController(Orders orders, Warehouse warehouse, ObjectMapper json) throws IOException {
        this.orders = orders;
        this.warehouse = warehouse;
        this.json = json;
        priceList = new Template(
                "prices",
                "<#list pages as page><#list page as p><li>${p.name()?cap_first}: ${p.price()}</#list></#list>",
                new Configuration(Configuration.VERSION_2_3_32));
    }

    static double rank(List<Product> products) {
        double best = 0;
        for (Product product : products) {
            best = Math.max(best, products.stream().mapToDouble(other -> Math.sin(product.price - other.price)).sum()); // blame: ranking
        }
        return best;
    }

    @GetMapping("/ranking")
    double ranking() {
        orders.customerName(7);
        return rank(PRODUCTS);
    }

    @GetMapping("/traced-compute")
    double tracedCompute() {
        return warehouse.planRoute();
    }

    @GetMapping("/password-hash")
    String passwordHash() {
        return passwords.encode(orders.customerName(7)); // blame: password-hash
    }

    @GetMapping("/pattern")
    boolean pattern() {
        return ADDRESS.matcher("a,".repeat(170)).matches(); // blame: pattern
    }

    @GetMapping("/serializer")
    void serializer() throws IOException {
        json.writeValue(Writer.nullWriter(), Collections.nCopies(200, PRODUCTS)); // blame: serializer
    }

    @GetMapping("/large-response")
    List<List<Product>> largeResponse() {
        return Collections.nCopies(150, PRODUCTS);
    }

    @GetMapping("/template")
    void template() throws Exception {
        priceList.process(Map.of("pages", Collections.nCopies(80, PRODUCTS)), Writer.nullWriter()); // blame: template
    }

    @GetMapping("/load-catalog")
    synchronized void loadCatalog() {
        if (catalog == null) {
            catalog = new TreeMap<>();
            for (int id = 0; id < 3_000_000; id++) {
                catalog.put(id, List.of("Desk " + id));
            }
        }
    }

    @GetMapping("/collection")
    void collection() {
        System.gc(); // blame: collection
    }

    @GetMapping("/collection-elsewhere")
    void bystander() throws InterruptedException {
        orders.customerName(7);
        Thread.sleep(150); // blame: collection-elsewhere
        orders.customerName(8);
    }
}
