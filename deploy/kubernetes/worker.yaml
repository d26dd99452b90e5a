# A worker serves no port. It restarts its own processes, and reconnects by itself.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: acrfence-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: acrfence, app.kubernetes.io/component: worker }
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
        - name: worker
          image: acrfence-server:0.3.0
          args: [worker]
          envFrom:
            - configMapRef: { name: acrfence }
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
