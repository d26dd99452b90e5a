apiVersion: apps/v1
kind: Deployment
metadata:
  name: acrfence-web
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: web }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: web }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: web
          image: acrfence-server:0.3.0
          args: [web, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef: { name: acrfence }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Liveness does not ask the database: a restart would not bring that back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Keep serving until the Service has stopped sending requests here.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/acrfence, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: secrets, secret: { secretName: acrfence, defaultMode: 288 } } # 0440
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: acrfence-web
spec:
  selector: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: web }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: acrfence-web
spec:
  minAvailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: web }
---
# The controller must pass WebSockets, bodies of 8 MiB and requests that last 60 seconds.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: acrfence
spec:
  tls:
    - { hosts: [fence.example.com], secretName: acrfence-tls }
  rules:
    - host: fence.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: acrfence-web, port: { name: http } }
