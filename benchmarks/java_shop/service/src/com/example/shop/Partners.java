package com.example.shop;

import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.http.client.HttpComponentsClientHttpRequestFactory;
import org.springframework.stereotype.Service;
import org.springframework.web.client.RestClient;

/** Calls other companies' services, through Apache HttpClient. */
@Service
public class Partners {
    private final RestClient api;
    private final RestClient search;

    Partners(@Value("http://127.0.0.1:${PEER_PORT}") String url) {
        api = client(url, 20);
        search = client(url, 2);
    }

    private static RestClient client(String url, int connections) {
        var pool = PoolingHttpClientConnectionManagerBuilder.create().setMaxConnPerRoute(connections).build();
        var http = HttpClients.custom().setConnectionManager(pool).disableAutomaticRetries().build();
        return RestClient.builder().baseUrl(url).requestFactory(new HttpComponentsClientHttpRequestFactory(http)).build();
    }

    public String call(double seconds) {
        return get("/?delay=" + seconds);
    }

    public String get(String path) {
        return api.get().uri(path).retrieve().body(String.class);
    }

    public String search(double seconds) {
        return search.get().uri("/?delay=" + seconds).retrieve().body(String.class); // blame: http-pool
    }
}
