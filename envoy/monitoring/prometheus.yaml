rule_files: [alerts.yaml]
scrape_configs:
  - job_name: envoy
    metrics_path: /stats/prometheus
    static_configs:
      - targets: ["127.0.0.1:9901"]
    # Istio and Envoy Gateway own the bootstrap, so no stats_tags make a limit's name a label. These do it instead.
    metric_relabel_configs:
      - source_labels: [__name__, limit]
        regex: dripgate_limit_(.+?)_(allowed|delayed|missing_key|missing_cost|input_tokens|output_tokens|estimated|bad_number|shadow_refused|refused);
        target_label: limit
        replacement: $1
      - source_labels: [__name__]
        regex: dripgate_limit_(shadow_refused)|dripgate_limit_.+?_(allowed|delayed|missing_key|missing_cost|input_tokens|output_tokens|estimated|bad_number|shadow_refused|refused)
        target_label: __name__
        replacement: dripgate_limit_${1}${2}
      # The same for the counters and gauges of each namespace.
      - source_labels: [__name__, dripgate_namespace]
        regex: >-
          dripgate_by_namespace_(?:(limit_)(.+?)_)?(allowed|delayed|missing_key|missing_cost|input_tokens|output_tokens|estimated|bad_number|shadow_refused|refused|alive|forgotten|unknown_client|store_(?:calls|changes|errors|fallback|shed|dropped|healthy|proxies))_(.+);
        target_label: __tmp_dripgate
        replacement: dripgate_by_namespace_${1}${3};${2};${4}
      - {source_labels: [__tmp_dripgate], regex: "(.+);(.*);(.+)", target_label: __name__, replacement: $1}
      - {source_labels: [__tmp_dripgate], regex: "(.+);(.*);(.+)", target_label: limit, replacement: $2}
      - {source_labels: [__tmp_dripgate], regex: "(.+);(.*);(.+)", target_label: dripgate_namespace, replacement: $3}
      - {action: labeldrop, regex: __tmp_dripgate}
