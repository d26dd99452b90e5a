rule_files:
  - alerts.yml

scrape_configs:
  - job_name: acrfence
    scrape_interval: 15s
    authorization:
      credentials_file: metrics-token # holds the value of ACRFENCE_METRICS_TOKEN
    static_configs:
      - targets: ["127.0.0.1:8000"]
