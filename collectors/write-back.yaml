# The whole path: spans go to your backend and to `otel-gap serve`, which keeps their history and sends each
# gap back here, so that the backend shows it in its own trace. In this folder:
#
#   jaeger --config jaeger.yml &
#   otel-gap serve --grpc-port 14317 --http-port 14318 --store gaps.db \
#     --export-to http://127.0.0.1:4318 --trace-url 'http://127.0.0.1:16686/trace/{trace_id}' &
#   otelcol --config write-back.yaml
#
# For several receivers, give each the same --store postgresql://..., and list them:
#
#   RECEIVERS='[127.0.0.1:14317, 127.0.0.1:15317]' otelcol --config write-back.yaml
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
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://127.0.0.1:24318}
  load_balancing:
    routing_key: traceID
    protocol:
      otlp:
        headers:
          authorization: Bearer ${env:OTEL_GAP_TOKEN:-none}
        tls:
          insecure: ${env:SERVE_PLAINTEXT:-true}
    resolver:
      static:
        hostnames: ${env:RECEIVERS:-[127.0.0.1:14317]}

service:
  pipelines:
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/backend]
    # The gap spans come by here too. `serve` knows its own, and does not count them.
    traces/otel_gap:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [load_balancing]
