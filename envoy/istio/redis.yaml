# The way from Istio's proxies to Redis, for `store: {cluster: dripgate_store}`. The adapter runs inside each.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: dripgate-store
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: CLUSTER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value:
          name: dripgate_store # store.cluster
          # Every worker has calls of its own in flight, and one that Envoy turned away would count as a failure.
          circuit_breakers: {thresholds: [{max_connections: 65536, max_pending_requests: 65536, max_requests: 65536}]}
          load_assignment:
            cluster_name: dripgate_store
            endpoints:
              - lb_endpoints:
                  - endpoint: {address: {envoy_internal_address: {server_listener_name: dripgate_store}}}
    - applyTo: CLUSTER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value:
          name: dripgate_redis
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
    - applyTo: LISTENER
      match: {context: GATEWAY}
      patch:
        operation: ADD
        value:
          name: dripgate_store
          internal_listener: {}
          filter_chains:
            - filters:
                # Istio's agent fetches a module only for a filter that comes by config discovery.
                - name: dripgate_redis_adapter
                  config_discovery:
                    config_source: {ads: {}}
                    type_urls:
                      - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
                      # The agent sends this if the pull fails. Refusing it would take the plugin's update down too.
                      - type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC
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
    - applyTo: EXTENSION_CONFIG
      patch:
        operation: ADD
        value:
          name: dripgate_redis_adapter
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
            config:
              name: dripgate_redis_adapter
              vm_config:
                vm_id: dripgate-redis
                runtime: envoy.wasm.runtime.v8
                code:
                  remote:
                    http_uri:
                      uri: oci://registry.example.com/dripgate:0.2.0
                      timeout: 30s
              configuration:
                "@type": type.googleapis.com/google.protobuf.StringValue
                value: '{"redis_adapter": {}}'
