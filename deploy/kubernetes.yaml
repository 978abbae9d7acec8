# One server on a volume, and an app whose executors are wrapped. First make the token:
#   kubectl create secret generic livelist --from-literal=token=a-secret
apiVersion: v1
kind: Service
metadata: { name: livelist }
spec:
  selector: { app: livelist }
  ports:
    - { name: grpc, port: 50051 }
    - { name: http, port: 50080 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: livelist }
spec:
  serviceName: livelist
  # More would be separate registries, unless they share an etcd by LIVELIST_ETCD.
  replicas: 1
  selector: { matchLabels: { app: livelist } }
  template:
    metadata: { labels: { app: livelist } }
    spec:
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: livelist
          image: livelist
          imagePullPolicy: IfNotPresent
          env:
            - { name: LIVELIST_LOG_FORMAT, value: json }
            - { name: LIVELIST_TOKEN, valueFrom: { secretKeyRef: { name: livelist, key: token } } }
          volumeMounts: [{ name: data, mountPath: /data }]
          # A large store takes a while to load.
          startupProbe: { tcpSocket: { port: 50081 }, periodSeconds: 1, failureThreshold: 300 }
          readinessProbe: { httpGet: { path: /healthz, port: 50081 }, periodSeconds: 2 }
          livenessProbe: { tcpSocket: { port: 50081 } }
          resources: { requests: { cpu: 100m, memory: 256Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 2Gi } } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: billing }
spec:
  replicas: 2
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  # The new pod is listed by then, so the old one may stop.
  minReadySeconds: 5
  selector: { matchLabels: { app: billing } }
  template:
    metadata: { labels: { app: billing } }
    spec:
      # The wait for the schedulers, and then the jobs in hand.
      terminationGracePeriodSeconds: 120
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      volumes: [{ name: wrapper, emptyDir: {} }]
      initContainers:
        - name: wrapper
          image: livelist
          imagePullPolicy: IfNotPresent
          command: [cp, /usr/local/bin/livelist, /wrapper/livelist]
          volumeMounts: [{ name: wrapper, mountPath: /wrapper }]
      containers:
        - name: billing
          # Put your own image and its command here. The wrapper is static, so any image will do.
          image: python:3.11-slim-bookworm
          command: [/wrapper/livelist, register, billing, --port, "9999", --stop-wait, 45s, --]
          args: [python3, -m, http.server, "9999", --bind, 0.0.0.0]
          env:
            - { name: LIVELIST_SERVER, value: "livelist:50051" }
            - { name: LIVELIST_TOKEN, valueFrom: { secretKeyRef: { name: livelist, key: token } } }
          volumeMounts: [{ name: wrapper, mountPath: /wrapper }]
          readinessProbe: { tcpSocket: { port: 9999 }, periodSeconds: 2 }
