# The service as a KServe custom predictor. Push the Dockerfile's `serve` image to your registry and
# name it below. Put the model folders on the volume that is claimed at the end. KServe mounts
# STORAGE_URI at /mnt/models; it must be a folder of models, so that each keeps its name.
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
---
# Name a storage class that several nodes can mount, or serve a URL as kubernetes.yaml does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: invase-models
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs
  resources:
    requests: {storage: 5Gi}
