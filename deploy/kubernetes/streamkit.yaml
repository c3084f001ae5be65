# From Kafka to Kafka the state is in a topic, so the pods need no volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamkit
  labels: {app.kubernetes.io/name: streamkit}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: streamkit}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamkit}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # After SIGTERM, streamkit takes up to 45 s to commit and leave its group.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamkit
          image: streamkit
          args: [run, /etc/streamkit/pipeline.yaml]
          env:
            - name: STREAMKIT_TOKEN
              valueFrom:
                secretKeyRef: {name: streamkit, key: token}
            # Otherwise workers are started for every core of the node.
            - name: NUMBA_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/streamkit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: pipeline
          configMap: {name: streamkit}
        - name: tmp
          emptyDir: {}
---
# Headless, since each replica shows only its own keys. A pod that is not ready must still be scraped.
apiVersion: v1
kind: Service
metadata:
  name: streamkit
  labels: {app.kubernetes.io/name: streamkit}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: streamkit}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamkit
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamkit}
