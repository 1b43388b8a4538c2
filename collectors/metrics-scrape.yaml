# Offers the agent's metrics for Prometheus to scrape, as prometheus.yml does. Use it where Prometheus can
# reach the Collector. It runs alone, or merged with a set-up for traces:
#
#   otelcol --config tee.yaml --config metrics-scrape.yaml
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
  prometheus:
    endpoint: ${env:METRICS_LISTEN:-127.0.0.1:8889}

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus]
