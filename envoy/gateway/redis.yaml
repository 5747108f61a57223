# The way from Envoy Gateway to Redis, for `store: {cluster: dripgate_store}`: a cluster that leads to
# the adapter in adapter.yaml. EnvoyPatchPolicy must be enabled in Envoy Gateway's own config.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: dripgate-store
  namespace: default
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  type: JSONPatch
  jsonPatches:
    - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
      name: dripgate_store # store.cluster
      operation:
        op: add
        path: ""
        value:
          name: dripgate_store # store.cluster
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          connect_timeout: 1s
          # Every worker has calls of its own in flight, and one that Envoy turned away would count as a failure.
          circuit_breakers: {thresholds: [{max_connections: 65536, max_pending_requests: 65536, max_requests: 65536}]}
          load_assignment:
            cluster_name: dripgate_store
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: dripgate-adapter.default.svc.cluster.local, port_value: 6380}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dripgate-adapter
  namespace: default
spec:
  # Each has one worker and so one connection to Redis. After a failover Dripgate renews four connections at a time.
  replicas: 4
  selector:
    matchLabels: {app: dripgate-adapter}
  template:
    metadata:
      labels:
        app: dripgate-adapter
    spec:
      containers:
        - name: envoy
          image: envoyproxy/envoy:v1.40.2
          # The module comes compressed, since a ConfigMap holds only 1 MiB.
          command:
            - sh
            - -c
            - cp /files/* . && gzip -df dripgate.wasm.gz && exec envoy -c adapter.yaml --concurrency 1 --disable-hot-restart
          workingDir: /dripgate
          readinessProbe: {tcpSocket: {port: 6380}}
          securityContext:
            runAsUser: 101
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: files, mountPath: /files}, {name: work, mountPath: /dripgate}]
      volumes: [{name: files, configMap: {name: dripgate-adapter}}, {name: work, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: dripgate-adapter
  namespace: default
spec:
  selector: {app: dripgate-adapter}
  ports: [{name: tcp-store, port: 6380}]
---
# Whoever reaches the adapter can send Redis commands, so only the proxies may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dripgate-adapter
  namespace: default
spec:
  podSelector:
    matchLabels: {app: dripgate-adapter}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: envoy-gateway-system}
        # In its GatewayNamespace mode, Envoy Gateway runs the proxies beside the Gateway.
        - podSelector:
            matchLabels: {gateway.envoyproxy.io/owning-gateway-name: eg}
