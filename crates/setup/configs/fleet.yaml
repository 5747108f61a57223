namespace: demo
store: {cluster: dripgate_store}
on_store_failure: share
limits:
  - name: per-key
    key: header.x-api-key
    rate: 10/minute
