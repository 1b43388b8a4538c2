# Sends every span both to your backend and to `otel-gap serve`. Use it to alert on hidden time in services
# of any language, with no change to them.
#
#   otel-gap serve --grpc-port 14317 --http-port 14318
#   BACKEND_URL=https://traces.example.com:4318 otelcol --config tee.yaml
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
  otlp_grpc/otel_gap:
    endpoint: ${env:SERVE_GRPC:-127.0.0.1:14317}
    headers:
      authorization: Bearer ${env:OTEL_GAP_TOKEN:-none}
    tls:
      insecure: ${env:SERVE_PLAINTEXT:-true}

service:
  pipelines:
    # Two pipelines, so that sampling added to the first does not change what otel-gap counts.
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/backend]
    traces/otel_gap:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/otel_gap]
