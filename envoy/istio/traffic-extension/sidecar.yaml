# Dripgate on one workload's sidecars, for the calls that it receives.
# TrafficExtension needs Istio 1.30 or later.
apiVersion: extensions.istio.io/v1alpha1
kind: TrafficExtension
metadata:
  name: dripgate
  namespace: default
spec:
  selector:
    matchLabels: {app: api}
  # Without this, the workload's own calls would be limited too.
  match:
    - mode: SERVER
  # After tokens are verified, so that their claims can be read.
  phase: AUTHZ
  wasm:
    url: oci://registry.example.com/dripgate:0.2.0
    failStrategy: FAIL_RELOAD
    pluginConfig: # Dripgate's config
      limits:
        - name: per-caller
          key: peer
          rate: 200/second
