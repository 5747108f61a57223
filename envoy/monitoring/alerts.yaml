groups:
  - name: dripgate
    rules:
      # The job must have only proxies that should run Dripgate.
      - alert: DripgateAbsent
        expr: up{job="envoy"} == 1 unless on (job, instance) rate(dripgate_alive[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs without Dripgate. Its image could not be pulled, or its config is bad."
      - alert: DripgateStoreFailing
        expr: dripgate_by_namespace_store_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis for {{ $labels.dripgate_namespace }}, so on_store_failure applies. Envoy's log names the cause."
      - alert: DripgateFallingBack
        expr: rate(dripgate_store_fallback[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps deciding requests without Redis. It may be slower than store.timeout."
      - alert: DripgateRefusingMost
        expr: sum by (limit) (rate(dripgate_limit_refused[5m])) > sum by (limit) (rate(dripgate_limit_allowed[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The limit {{ $labels.limit }} refuses more requests than it allows."
      - alert: DripgateForgetting
        expr: rate(dripgate_forgotten[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forgets live counters. Raise max_keys."
      - alert: DripgateUnknownClients
        expr: rate(dripgate_unknown_client[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds no address for some clients, who share one counter. Check client_ip."
