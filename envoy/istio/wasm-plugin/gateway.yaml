# Dripgate on Istio's ingress gateway.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: dripgate
  namespace: istio-system
spec:
  selector:
    matchLabels: {istio: ingressgateway}
  # After tokens are verified, so that their claims can be read.
  phase: AUTHZ
  url: oci://registry.example.com/dripgate:0.2.0
  failStrategy: FAIL_RELOAD
  pluginConfig: # Dripgate's config
    limits:
      - name: per-key
        key: header.x-api-key
        rate: 100/minute
