global: { scrape_interval: 5s, evaluation_interval: 5s }
rule_files: [rules.yaml]
scrape_configs:
  # The rules trust this job to see all members, as the demo's etcdship does.
  - job_name: etcdship-central
    static_configs:
      - targets: ["etcdship:9598"]
