# Writes traces to files. Use it to investigate, and to make the export that `otel-gap alerts` learns from.
#
#   otelcol --config export-files.yaml
#   otel-gap analyze traces/
#
# FILE_FORMAT=proto and FILE_COMPRESSION=zstd make smaller files, which otel-gap reads as they are.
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
  file:
    path: ${env:FILE_PATH:-traces/traces.otlp}
    create_directory: true
    format: ${env:FILE_FORMAT:-json}
    compression: ${env:FILE_COMPRESSION:-}
    rotation:
      max_megabytes: 100
      max_backups: 50

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [file]
