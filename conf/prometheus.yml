# Scrapes drover on each machine. One target covers every app and worker of a primary.
# In drover.ini:  [drover]  admin = 127.0.0.1:9615
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: drover # alerts.yml knows the targets by this name
    static_configs:
      - targets: ["127.0.0.1:9615"]
