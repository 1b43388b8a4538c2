# Spreads traces over several receivers by trace id, so that each sees whole traces. Use it when one
# `otel-gap serve` refuses requests for long. Prometheus must scrape them all; the rules add them up.
#
#   otel-gap serve --grpc-port 14317 --http-port 14318
#   otel-gap serve --grpc-port 15317 --http-port 15318
#   otelcol --config scale-out.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 75
  batch:

exporters:
  load_balancing:
    routing_key: traceID
    protocol:
      otlp:
        headers:
          authorization: Bearer ${env:OTEL_GAP_TOKEN:-none}
        tls:
          insecure: ${env:SERVE_PLAINTEXT:-true}
    resolver:
      # In Kubernetes, use the `dns` or `k8s` resolver with a headless service.
      static:
        hostnames:
          - ${env:SERVE_GRPC:-127.0.0.1:14317}
          - ${env:SECOND_SERVE_GRPC:-127.0.0.1:15317}

service:
  pipelines:
    traces/otel_gap:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [load_balancing]
