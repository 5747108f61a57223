# A whole policy for an API, with verified tokens and CORS.
# Tokens for the demo key below, to send as `Authorization: Bearer TOKEN`:
#   free plan: eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJkZW1vIiwic3ViIjoiZnJlZS0xIiwicGxhbiI6ImZyZWUifQ.LZ6mnCD_VmyJHs6yP2WSzXhanghDE4I_MQySJu7it1w
#   pro plan:  eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJkZW1vIiwic3ViIjoicHJvLTEiLCJwbGFuIjoicHJvIn0.W-KI9GaiMUDpIZDvhP9EGAliSq3YVbibmVkTO-XY9E0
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
                      typed_per_filter_config:
                        envoy.filters.http.cors:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
                          allow_origin_string_match: [{safe_regex: {regex: 'http://(localhost|127\.0\.0\.1)(:[0-9]+)?'}}]
                          allow_methods: GET, POST, PUT
                          allow_headers: authorization, content-type
                          expose_headers: retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset
                      routes:
                        - {name: everything, match: {prefix: /}, route: {cluster: upstream}}
                http_filters:
                  # Before Dripgate, so that a refusal gets CORS headers too.
                  - name: envoy.filters.http.cors
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        demo:
                          issuer: demo
                          payload_in_metadata: payload
                          # Anyone can sign with this key. Put your issuer's remote_jwks here.
                          local_jwks:
                            inline_string: '{"keys": [{"kty": "oct", "alg": "HS256", "k": "ZHJpcGdhdGUtZGVtby1zZWNyZXQtbmV2ZXItdXNlLWl0"}]}'
                      rules:
                        - match: {prefix: /}
                          requires: {requires_any: {requirements: [{provider_name: demo}, {allow_missing: {}}]}}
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
                            client_ip: {trusted_hops: 0}
                            exempt: {path: /healthz}
                            limits:
                              - name: door
                                key: ip
                                rate: 50/second
                                quota_headers: none
                              - name: plan
                                key: jwt.sub
                                rate: 1000/hour
                                overrides:
                                  - {match: {jwt.plan: pro}, rate: 50000/hour}
                                  - {match: {jwt.sub: [billing, indexer]}, rate: unlimited}
                              - name: search
                                match: {path: /search/**}
                                key: jwt.sub
                                algorithm: sliding_counter
                                rate: 10/minute
                              - name: uploads
                                match: {path: /files/**, method: [PUT, POST]}
                                key: jwt.sub
                                algorithm: leaky_bucket
                                rate: 2/second
                                queue: 20
                              - name: login
                                match: {path: /login}
                                key: ip
                                algorithm: sliding_log
                                rate: 5/15m
                                count_status: [401, 403]
                                ban: 1h
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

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
