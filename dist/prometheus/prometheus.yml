# An example. Copy rules.yml beside it.
rule_files: [rules.yml]
scrape_configs:
  - job_name: trident-bpf
    scrape_interval: 30s
    # The nodes' token, which Prometheus's user must be able to read. Without it, it gets only totals.
    authorization:
      credentials_file: /etc/trident-bpf/listen-token
    static_configs:
      - targets: ["node001:9464", "node002:9464"]
