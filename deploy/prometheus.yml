# Watches one service:  prometheus --config.file deploy/prometheus.yml
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: invase
    # If the service has a key:
    # authorization: {credentials_file: /etc/prometheus/invase-key}
    static_configs:
      # List each replica. Behind a load balancer, their counters would be mixed up.
      - targets: ["127.0.0.1:8000"]
