# One proxy of a fleet that reaches Redis over TLS, as this ACL user:
#   ACL SETUSER dripgate on >PASSWORD ~dripgate:* +eval +evalsha +time +get +set +del +expire +zadd +zcard +zcount +zremrangebyscore +zincrby +zrevrange +zremrangebyrank +xread +asking +cluster|slots +cluster|myid
admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}

# Makes labels of a limit's name and of a namespace: dripgate_limit_refused{limit="per-key"}.
stats_config:
  stats_tags:
    - {tag_name: limit, regex: '^wasmcustom\.dripgate\.(?:by_namespace\.)?limit\.(([^.]+)\.)'}
    - {tag_name: dripgate_namespace, regex: '^wasmcustom\.dripgate\.by_namespace\..*(\.([^.]+))$'}

bootstrap_extensions:
  - name: envoy.bootstrap.internal_listener
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener

static_resources:
  listeners:
    - name: proxy
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: proxy
                use_remote_address: true
                # Envoy's default line without the query, and why Dripgate refused or delayed the request.
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: >
                            [%START_TIME%] "%REQ(:METHOD)% %PATH(NQ)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS%
                            %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%
                            "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%"
                            "%UPSTREAM_HOST%" "%FILTER_STATE(wasm.dripgate:PLAIN)%"
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - {name: everything, match: {prefix: /}, route: {cluster: upstream}}
                http_filters:
                  - name: dripgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: dripgate
                        failure_policy: FAIL_RELOAD
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: {local: {filename: dist/dripgate.wasm}}
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.Struct
                          value: # Dripgate's config
                            namespace: demo
                            store: {cluster: dripgate_store}
                            on_store_failure: share
                            limits:
                              - name: per-key
                                key: header.x-api-key
                                rate: 10/minute
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

    # The way to Redis: the same module takes the HTTP framing off the filter's calls.
    - name: dripgate_store
      internal_listener: {}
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
                    code: {local: {filename: dist/dripgate.wasm}}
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

    # A stand-in for your service.
    - name: demo
      internal_listener: {}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: demo
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - {match: {prefix: /}, direct_response: {status: 200, body: {inline_string: "Hello from upstream\n"}}}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints:
              # The address of a service is {socket_address: {address: HOST, port_value: PORT}}.
              - endpoint: {address: {envoy_internal_address: {server_listener_name: demo}}}

    - name: dripgate_store # store.cluster
      # Every worker has calls of its own in flight, and one that Envoy turned away would count as a failure.
      circuit_breakers: {thresholds: [{max_connections: 65536, max_pending_requests: 65536, max_requests: 65536}]}
      load_assignment:
        cluster_name: dripgate_store
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {envoy_internal_address: {server_listener_name: dripgate_store}}}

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
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 6379}}}
      typed_extension_protocol_options:
        envoy.filters.network.redis_proxy:
          "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions
          auth_username: {inline_string: dripgate}
          auth_password: {environment_variable: REDIS_PASSWORD}
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: redis.example.com
          common_tls_context:
            validation_context:
              trusted_ca: {filename: redis-ca.pem}
              match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: redis.example.com}}]
