# Two relays. They need a ConfigMap and a Secret named outpour: see docs/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpour
spec:
  replicas: 2
  selector:
    matchLabels: { app: outpour }
  template:
    metadata:
      labels: { app: outpour }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: outpour
          image: registry.example.com/outpour:0.1.0
          command: [outpour, run, --config, /etc/outpour/outpour.toml, --log-format, json]
          envFrom:
            - secretRef: { name: outpour }
          ports:
            - { name: http, containerPort: 7311 }
          # The server starts after the migration, which may take a while.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 3
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            # Enough for payloads of 16 MiB.
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/outpour, readOnly: true }
      volumes:
        - name: config
          configMap: { name: outpour }
---
apiVersion: v1
kind: Service
metadata:
  name: outpour
spec:
  selector: { app: outpour }
  ports:
    - { name: http, port: 7311, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outpour
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: outpour }
