global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each gateway, not their load balancer. Every one also reports the workers and the stores.
  - job_name: hexhail
    scheme: https
    authorization:
      # hexhail token --role ops --sub prometheus --ttl 365d > hexhail.token
      credentials_file: hexhail.token
    static_configs:
      - targets: ["gateway-1.example:443", "gateway-2.example:443"]
