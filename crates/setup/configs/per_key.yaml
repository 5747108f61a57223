limits:
  - name: per-key
    key: header.x-api-key
    rate: 100/minute
