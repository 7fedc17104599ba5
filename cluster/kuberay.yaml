# One study as a job for KubeRay 1.6 or newer, with GPU workers that scale from zero.
# Build the image with cluster/Dockerfile, put its name in place of IMAGE-YOURS, and:
#
#     kubectl apply -f cluster/kuberay.yaml
#     kubectl wait --for=create --timeout=20m job/groksweep   # it comes once the head is up
#     kubectl logs -f job/groksweep
#
# `kubectl delete rayjob groksweep` keeps the results. `kubectl delete -f` would delete them too.

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: groksweep-results
spec:
  accessModes: [ReadWriteOnce]  # only the head mounts it
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: groksweep
spec:
  # KubeRay does not tell a job which nodes it could add, so the device is named.
  entrypoint: groksweep run mediation --device cuda --dir /home/ray/results
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 3600  # time to fetch the results through the head
  # A retry builds a new cluster, even after bad input. To resume, delete the RayJob and apply again.
  backoffLimit: 0
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # its cores are for the driver, the store and MLflow
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: ray-head
              image: &image IMAGE-YOURS
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: results, mountPath: /home/ray/results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: groksweep-results}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
