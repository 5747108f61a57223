# The adapter needs the compressed module beside this file; `dripgate init` puts it there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml, redis.yaml]
configMapGenerator:
  - name: dripgate-adapter
    namespace: default
    files: [adapter.yaml, dripgate.wasm.gz]
