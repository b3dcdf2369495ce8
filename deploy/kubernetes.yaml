# Push the Dockerfile's `serve` image to your registry and name it below. Put the model folders
# on the volume that is claimed at the end and, if you want a key, make a secret named invase.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: invase
spec:
  selector:
    matchLabels: {app: invase}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: invase}
    spec:
      # Otherwise the Service below would set INVASE_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than INVASE_DRAIN_SECONDS and the 20 s shutdown timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: invase
          image: invase-service:0.2.0
          args: [serve, /models]
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: INVASE_DRAIN_SECONDS, value: "5"}
            - name: INVASE_API_KEY
              valueFrom:
                secretKeyRef: {name: invase, key: api-key, optional: true}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: invase-models, readOnly: true}
        - name: scratch
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: invase
spec:
  selector: {app: invase}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: invase
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: invase}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
# Replicas run on several nodes, and training writes while they read. Most clusters' default storage
# class is a disk that only one node can mount, so name a shared file system, such as NFS or EFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: invase-models
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs
  resources:
    requests: {storage: 5Gi}
