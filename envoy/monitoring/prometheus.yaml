rule_files: [alerts.yaml]
scrape_configs:
  - job_name: envoy
    metrics_path: /stats/prometheus
    static_configs:
      - targets: ["127.0.0.1:9901"]
    # Istio and Envoy Gateway own the bootstrap, so no stats_tags make a limit's name a label. These do it instead.
    metric_relabel_configs:
      - source_labels: [__name__, limit]
        regex: dripgate_limit_(.+?)_(allowed|delayed|missing_key|shadow_refused|refused);
        target_label: limit
        replacement: $1
      - source_labels: [__name__]
        regex: dripgate_limit_(shadow_refused)|dripgate_limit_.+?_(allowed|delayed|missing_key|shadow_refused|refused)
        target_label: __name__
        replacement: dripgate_limit_${1}${2}
