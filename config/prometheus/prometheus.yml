rule_files: [alerts.yml]

scrape_configs:
  - job_name: gemmscope
    static_configs:
      - targets: ["127.0.0.1:9877"]   # for other machines, set metrics.host in their gemmscope.yaml
