# An evaluation under the KubeRay operator. Only the head mounts the data and the results.
apiVersion: ray.io/v1
kind: RayJob
metadata: { name: evaluate }
spec:
  entrypoint: >-
    lookhere evaluate /volume/data --out /volume/run --ray auto
    --captioner captioner:50051 --vqa vqa:50052 --workers 4
  shutdownAfterJobFinishes: true
  backoffLimit: 3 # each attempt resumes the run on the volume
  ttlSecondsAfterFinished: 600 # time to read its logs
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: { mode: token } # Ray does not start without one. It needs KubeRay 1.5.1 or later.
    headGroupSpec:
      rayStartParams: { disable-usage-stats: "true" }
      template:
        spec:
          securityContext: { runAsNonRoot: true, fsGroup: 1000 }
          containers:
            - name: head
              image: lookhere:0.1.0
              envFrom: [{ secretRef: { name: lookhere } }]
              resources: { limits: { cpu: "1", memory: 4Gi } }
              volumeMounts: [{ name: volume, mountPath: /volume }]
          volumes: [{ name: volume, persistentVolumeClaim: { claimName: lookhere } }]
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            securityContext: { runAsNonRoot: true }
            containers:
              - name: worker
                image: lookhere:0.1.0
                resources: { limits: { cpu: "1", memory: 2Gi } }
