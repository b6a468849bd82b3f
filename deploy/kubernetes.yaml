# Two Fitline replicas on a PostgreSQL database of yours. Set the image, then:
#   kubectl create secret generic fitline --from-literal=api-keys=KEY \
#     --from-literal=database-url=postgresql://USER:PASSWORD@HOST/DATABASE
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fitline
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: fitline}
  template:
    metadata:
      labels: {app: fitline}
    spec:
      automountServiceAccountToken: false
      # Longer than FITLINE_DRAIN_SECONDS plus FITLINE_SHUTDOWN_SECONDS.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fitline
          # Build the Dockerfile, push it to your registry, and name it here.
          image: example.invalid/fitline:latest
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: FITLINE_API_KEYS
              valueFrom:
                secretKeyRef: {name: fitline, key: api-keys}
            - name: FITLINE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: fitline, key: database-url}
            # Requests still arrive for a few seconds after Kubernetes starts to stop a pod.
            - {name: FITLINE_DRAIN_SECONDS, value: "5"}
            - {name: FITLINE_SHUTDOWN_SECONDS, value: "60"}
            # Under the volume's limit, so that a large upload is refused and the pod is not evicted.
            - {name: FITLINE_MAX_SPOOL_BYTES, value: 6GiB}
            - {name: MPLCONFIGDIR, value: /tmp/matplotlib}
          # Fitline sizes its threads and its memory budget from the limits.
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 8Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: spool
          emptyDir: {sizeLimit: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fitline
spec:
  selector: {app: fitline}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fitline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: fitline}
