# The service as a KServe custom predictor. KServe mounts STORAGE_URI at /mnt/models; point it at a
# folder of models, so that each keeps its name.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: penguins
spec:
  predictor:
    minReplicas: 1
    enableServiceLinks: false
    containers:
      - name: kserve-container
        image: invase-service:0.2.0
        args: [serve, /mnt/models]
        ports:
          - {containerPort: 8000, protocol: TCP}
        env:
          - {name: STORAGE_URI, value: "pvc://invase-models/"}
          - {name: PROTOCOL, value: v2}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
        resources:
          requests: {cpu: 500m, memory: 256Mi}
          limits: {cpu: "1", memory: 1Gi}
