# Dripgate on one workload's sidecars, for the calls that it receives.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: dripgate
  namespace: default
  # `dripgate check` reads this, since labels do not show what kind of proxy they pick.
  annotations: {dripgate-proxy: sidecar}
spec:
  selector:
    matchLabels: {app: api}
  # Without this, the workload's own calls would be limited too.
  match:
    - mode: SERVER
  # After tokens are verified and policies applied, so that claims can be read and denied callers spend nothing.
  phase: STATS
  url: oci://registry.example.com/dripgate:0.2.0
  # Traffic passes unlimited while the image cannot be pulled.
  failStrategy: FAIL_OPEN
  # With this name it also passes if a proxy's first config is bad, which Istio would answer with 500.
  pluginName: fail_open
  pluginConfig: # Dripgate's config
    limits:
      - name: per-caller
        key: peer
        rate: 200/second
