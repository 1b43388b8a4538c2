# A Jaeger 2 to try write-back.yaml with. It keeps traces in memory, and leaves 4317 and 4318 to the Collector.
#
#   jaeger --config jaeger.yml
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:JAEGER_OTLP_LISTEN:-127.0.0.1:24318}

exporters:
  jaeger_storage_exporter:
    trace_storage: memory

extensions:
  jaeger_storage:
    backends:
      memory:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: memory
    http:
      endpoint: ${env:JAEGER_HTTP_LISTEN:-127.0.0.1:16686}
    grpc:
      endpoint: ${env:JAEGER_GRPC_LISTEN:-127.0.0.1:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none # or it takes the Collector's port 8888
