limits:
  - name: per-caller
    key: peer
    rate: 200/second
