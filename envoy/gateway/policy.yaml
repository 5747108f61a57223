# Dripgate on a Gateway that Envoy Gateway runs.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: dripgate
  namespace: default
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  wasm:
    - name: dripgate
      code:
        type: Image
        image:
          url: registry.example.com/dripgate:0.2.0
      # Traffic passes unlimited while the module cannot be loaded.
      failOpen: true
      config: # Dripgate's config
        limits:
          - name: per-key
            key: header.x-api-key
            rate: 100/minute
