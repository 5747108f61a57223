# Dripgate on an ambient mesh's waypoint.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: dripgate
  namespace: default
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: waypoint}
  # After tokens are verified, so that their claims can be read.
  phase: AUTHZ
  url: oci://registry.example.com/dripgate:0.2.0
  failStrategy: FAIL_RELOAD
  pluginConfig: # Dripgate's config
    limits:
      - name: per-caller
        key: peer
        rate: 200/second
