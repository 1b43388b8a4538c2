# Scrapes the Collector of metrics-scrape.yaml and `otel-gap serve`, and loads the generated rules.
# Remove the job that you do not run. In this folder:
#
#   otel-gap alerts -o alerts
#   prometheus --config.file prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts/rules.yml

scrape_configs:
  # Both name the service in `job`. Without honor_labels, Prometheus moves it to `exported_job`.
  - job_name: otel-collector
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:8889"]

  - job_name: otel-gap-serve
    honor_labels: true
    # If the receiver has a token:
    # authorization:
    #   credentials_file: /etc/prometheus/otel-gap-token
    static_configs:
      - targets: ["127.0.0.1:14318"]
