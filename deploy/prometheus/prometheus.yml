# Scrapes one installation. For a second one, repeat both jobs under other names:
# the rules and dashboards tell installations apart by job.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  # List standbys too. Each needs --metrics-listen :9730 to be reached from afar.
  - job_name: pve-orchestrator
    static_configs:
      - targets: ["orchestrator.example.org:9730"]

  # The leader lists the agents, each with a node label. Give each orchestrator's URL.
  - job_name: pve-agent
    http_sd_configs:
      - url: http://orchestrator.example.org:9730/discovery/agents
        refresh_interval: 1m
