# A Deployment's pod with a sidecar, as it reaches a webhook: defaulted, and with its service account's volume.
apiVersion: v1
kind: Pod
metadata:
  generateName: checkout-7d9c7b8f6d-
  name: ""
  namespace: shop
  labels: {app.kubernetes.io/name: checkout, app.kubernetes.io/part-of: shop, app.kubernetes.io/version: 2.14.1, pod-template-hash: 7d9c7b8f6d}
  annotations:
    checksum/config: 9f2b6c0e5d7a41c38be0f6a1d2c4e8b7a3f5091c6d2e4b8a7c1f3e5d9b0a2c46
    prometheus.io/port: "9090"
    prometheus.io/scrape: "true"
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9c7b8f6d, uid: 0b9d1c52-6f3e-4a87-9c41-2e7f5d8a6b13, controller: true, blockOwnerDeletion: true}
spec:
  containers:
    - name: checkout
      image: registry.example.com/shop/checkout:2.14.1
      imagePullPolicy: IfNotPresent
      args: [--listen=:8080, --metrics=:9090, --config=/etc/checkout/config.yaml]
      env:
        - {name: LOG_LEVEL, value: info}
        - {name: PAYMENTS_URL, value: "http://payments.shop.svc:8080"}
        - {name: CART_URL, value: "http://cart.shop.svc:8080"}
        - {name: OTEL_SERVICE_NAME, value: checkout}
        - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
        - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: checkout, key: database-url}}}
      ports: [{name: http, containerPort: 8080, protocol: TCP}, {name: metrics, containerPort: 9090, protocol: TCP}]
      resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 512Mi}}
      livenessProbe: &probe {httpGet: {path: /healthz, port: http, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
      readinessProbe: *probe
      securityContext: &locked {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      volumeMounts:
        - {name: config, mountPath: /etc/checkout, readOnly: true}
        - &token {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    - name: proxy
      image: registry.example.com/mesh/proxy:1.31.0
      imagePullPolicy: IfNotPresent
      env: [{name: UPSTREAM, value: "127.0.0.1:8080"}]
      ports: [{name: proxy, containerPort: 15001, protocol: TCP}]
      resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 128Mi}}
      readinessProbe: *probe
      securityContext: *locked
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      volumeMounts: [*token]
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  serviceAccount: checkout
  serviceAccountName: checkout
  terminationGracePeriodSeconds: 30
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  volumes:
    - {name: config, configMap: {name: checkout, defaultMode: 420}}
    - name: kube-api-access-x7k2p
      projected:
        defaultMode: 420
        sources:
          - serviceAccountToken: {expirationSeconds: 3607, path: token}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
status: {}
