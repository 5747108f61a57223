# The Redis adapter as an Envoy of its own, for proxies that cannot be given a listener.
# Whoever reaches its port can send Redis any command that redis_proxy passes, so let only those proxies.
static_resources:
  listeners:
    - name: dripgate_store
      address: {socket_address: {address: 0.0.0.0, port_value: 6380}}
      filter_chains:
        - filters:
            - name: dripgate_redis_adapter
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
                config:
                  name: dripgate_redis_adapter
                  vm_config:
                    vm_id: dripgate-redis
                    runtime: envoy.wasm.runtime.v8
                    code: {local: {filename: dripgate.wasm}}
                  configuration:
                    "@type": type.googleapis.com/google.protobuf.Struct
                    value: {redis_adapter: {}}
            - name: envoy.filters.network.redis_proxy
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
                stat_prefix: dripgate
                # Dripgate sends a blocking read to end a connection that leads to a demoted primary.
                custom_commands: [xread]
                settings:
                  # Dripgate times requests itself. This only ends a connection that has gone silent.
                  op_timeout: 4s
                  enable_hashtagging: true
                prefix_routes: {catch_all_route: {cluster: dripgate_redis}}

  clusters:
    - name: dripgate_redis
      connect_timeout: 1s
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      # The same key must reach the same server, should the name have several addresses.
      lb_policy: MAGLEV
      load_assignment:
        cluster_name: dripgate_redis
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: redis.default.svc.cluster.local, port_value: 6379}}}
