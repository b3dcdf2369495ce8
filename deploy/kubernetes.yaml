# Push the Dockerfile's `serve` image to your registry, and name it and your bucket below. Put the
# store's variables, such as AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in a secret
# named invase-store. If you want an API key, make a secret named invase.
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
          args: [serve, "s3://my-bucket/models"]
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: invase-store, optional: true}
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
            # Each check lists the bucket, which providers charge for.
            - {name: INVASE_RELOAD_INTERVAL, value: "10"}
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
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /tmp}
      volumes:
        # A copy of every version under the URL. It outlasts a container's restart, but not its pod.
        - name: cache
          emptyDir: {sizeLimit: 5Gi}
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
