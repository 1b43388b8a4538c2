# Pushes the agent's metrics by remote write. Use it for Mimir, Thanos, a hosted store, or a Prometheus
# started with --web.enable-remote-write-receiver. It runs alone, or merged with a set-up for traces:
#
#   otelcol --config tee.yaml --config metrics-remote-write.yaml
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
  prometheus_remote_write:
    http:
      endpoint: ${env:REMOTE_WRITE_URL:-http://127.0.0.1:9090/api/v1/write}

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus_remote_write]
