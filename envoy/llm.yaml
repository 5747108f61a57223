# A budget of LLM tokens, in front of a stand-in for a model that reports 2,500 tokens for each call.
# Try: curl -s -o /dev/null -w '%{http_code} tokens left: %header{x-ratelimit-remaining-tokens}\n' -d '{"model": "demo"}' 'http://127.0.0.1:10000/v1/chat/completions?[1-6]'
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
                            quota_headers: openai
                            limits:
                              - name: requests
                                key: header.authorization
                                rate: 60/minute
                              - name: tokens
                                key: [header.authorization, llm.model]
                                rate: 10000/minute
                                cost: tokens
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
                        - match: {prefix: /}
                          response_headers_to_add:
                            - {header: {key: content-type, value: application/json}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
                          direct_response:
                            status: 200
                            body:
                              inline_string: |
                                {"object": "chat.completion", "model": "demo",
                                 "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello!"}, "finish_reason": "stop"}],
                                 "usage": {"prompt_tokens": 2000, "completion_tokens": 500, "total_tokens": 2500}}
                http_filters:
                  # Like a real model, it answers only once it has the whole prompt.
                  - name: envoy.filters.http.buffer
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
                      max_request_bytes: 33554432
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
