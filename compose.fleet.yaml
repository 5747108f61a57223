# Three proxies on 127.0.0.1:10000 to 10002 that share one limit: docker compose -f compose.fleet.yaml up
x-proxy: &proxy
  build: .
  command: envoy -c envoy/fleet.yaml --concurrency 2 --log-level warn --file-flush-interval-msec 200
  depends_on: [redis]
  networks: [default, store]

services:
  envoy-1: {<<: *proxy, ports: ["127.0.0.1:${PORT_1:-10000}:10000"]}
  envoy-2: {<<: *proxy, ports: ["127.0.0.1:${PORT_2:-10001}:10000"]}
  envoy-3: {<<: *proxy, ports: ["127.0.0.1:${PORT_3:-10002}:10000"]}
  redis:
    image: redis:7.0.15-bookworm
    command: redis-server --save ""
    networks: [store]

networks:
  store: {internal: true}
