# Dripgate on Istio's ingress gateway.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: dripgate
  namespace: istio-system
  # `dripgate check` reads this, since labels do not show what kind of proxy they pick.
  annotations: {dripgate-proxy: gateway}
spec:
  selector:
    matchLabels: {istio: ingressgateway}
  # After tokens are verified and policies applied, so that claims can be read and denied callers spend nothing.
  phase: STATS
  url: oci://registry.example.com/dripgate:0.2.0
  # Traffic passes unlimited while the image cannot be pulled.
  failStrategy: FAIL_OPEN
  # With this name it also passes if a proxy's first config is bad, which Istio would answer with 500.
  pluginName: fail_open
  pluginConfig: # Dripgate's config
    limits:
      - name: per-key
        key: header.x-api-key
        rate: 100/minute
