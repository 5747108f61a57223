# Envoy with Dripgate on 127.0.0.1:10000. EXAMPLE=layered runs envoy/layered.yaml.
services:
  envoy:
    build: .
    command: envoy -c envoy/${EXAMPLE:-envoy}.yaml --concurrency 2 --log-level warn --file-flush-interval-msec 200
    ports: ["127.0.0.1:${PORT:-10000}:10000"]
