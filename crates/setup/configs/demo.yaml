limits:
  - name: per-key
    key: header.x-api-key
    rate: 2/second
    burst: 10
