global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [/etc/tonnage/alerts.yaml]
scrape_configs:
  - {job_name: tonnage-accounting, static_configs: [{targets: ["accounting:9400"]}]}
  - {job_name: tonnage-scheduler, static_configs: [{targets: ["scheduler:9400"]}]}
  - {job_name: tonnage-admission, static_configs: [{targets: ["admission:9400"]}]}
  - {job_name: tonnage-refit, static_configs: [{targets: ["refit:9400"]}]}
  - {job_name: tonnage-topology, static_configs: [{targets: ["topology:9400"]}]}
  - {job_name: tonnage-view, static_configs: [{targets: ["view:9400"]}]}
