# Keeps every trace that has a gap, a bad Kafka delivery or a stall, and a share of the rest. Use it when
# the backend cannot take every trace. The services must send them all, which is the SDKs' default.
#
#   BACKEND_URL=https://traces.example.com:4318 otelcol --config tail-sampling.yaml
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
  tail_sampling:
    # Counted from a trace's first span, so it must be longer than the gaps that you want to keep.
    decision_wait: ${env:DECISION_WAIT:-70s}
    num_traces: 200000
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - name: reported-by-the-agent
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            # Each blocking get() has a wait span, so only the long ones count.
            - span.attributes["otel_gap.cause"] != nil and span.end_time - span.start_time >= Duration("100ms")
            - span.attributes["otel_gap.stall.kind"] != nil
            - scope.name == "otel_gap" and IsMatch(span.name, "^deliver ")
      # Without the agent no span shows a gap, but a trace is at least as long as its gap.
      - name: slow
        type: latency
        latency:
          threshold_ms: ${env:SLOW_TRACE_MS:-1000}
      - name: failed
        type: status_code
        status_code:
          status_codes: [ERROR]
      - name: some-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:HEALTHY_PERCENT:-5}

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://127.0.0.1:24318}

service:
  pipelines:
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter, tail_sampling, batch]
      exporters: [otlp_http/backend]
