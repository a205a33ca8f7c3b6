# The services are headless, so that DNS lists every replica and clients spread their calls.
# Any pod can reach them, so none starts until the secret `lookhere` has LOOKHERE_TOKEN and
# REDIS_PASSWORD. The password goes into a URL: make it with `openssl rand -hex 16`.
apiVersion: apps/v1
kind: Deployment
metadata: { name: captioner }
spec:
  replicas: 2
  selector: { matchLabels: { app: captioner } }
  template:
    metadata: { labels: { app: captioner } }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      containers:
        - name: captioner
          image: lookhere:0.1.0
          command: [lookhere, serve, captioner, --host, 0.0.0.0, --port, "50051"]
          envFrom: [{ secretRef: { name: lookhere } }]
          env:
            - { name: LOOKHERE_TOKEN, valueFrom: { secretKeyRef: { name: lookhere, key: LOOKHERE_TOKEN } } }
            - { name: REDIS_PASSWORD, valueFrom: { secretKeyRef: { name: lookhere, key: REDIS_PASSWORD } } }
            - { name: LOOKHERE_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis:6379" }
            # Left alone, torch takes every core of the node.
            - { name: OMP_NUM_THREADS, valueFrom: { resourceFieldRef: { resource: requests.cpu } } }
            # With `auto`, replicas on different CPUs could differ, which stops a run.
            - { name: LOOKHERE_PRECISION, value: fp32 }
          startupProbe: { grpc: { port: 50051 }, periodSeconds: 10, failureThreshold: 180 }
          readinessProbe: { grpc: { port: 50051 }, timeoutSeconds: 5 }
          livenessProbe: { grpc: { port: 50051 }, timeoutSeconds: 10, failureThreshold: 6 }
          # In fp32 it peaks at 5.1 GB with every model loaded, the segmenter too.
          resources: { requests: { cpu: "2", memory: 5Gi } }
          volumeMounts: [{ name: weights, mountPath: /weights }]
      volumes: [{ name: weights, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata: { name: captioner }
spec: { clusterIP: None, selector: { app: captioner }, ports: [{ port: 50051 }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: vqa }
spec:
  replicas: 1
  selector: { matchLabels: { app: vqa } }
  template:
    metadata: { labels: { app: vqa } }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      containers:
        - name: vqa
          image: lookhere:0.1.0
          command: [lookhere, serve, vqa, --host, 0.0.0.0, --port, "50052"]
          envFrom: [{ secretRef: { name: lookhere } }]
          env:
            - { name: LOOKHERE_TOKEN, valueFrom: { secretKeyRef: { name: lookhere, key: LOOKHERE_TOKEN } } }
            - { name: REDIS_PASSWORD, valueFrom: { secretKeyRef: { name: lookhere, key: REDIS_PASSWORD } } }
            - { name: LOOKHERE_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis:6379" }
            # Left alone, torch takes every core of the node.
            - { name: OMP_NUM_THREADS, valueFrom: { resourceFieldRef: { resource: requests.cpu } } }
            # With `auto`, replicas on different CPUs could differ, which stops a run.
            - { name: LOOKHERE_PRECISION, value: fp32 }
          startupProbe: { grpc: { port: 50052 }, periodSeconds: 10, failureThreshold: 180 }
          readinessProbe: { grpc: { port: 50052 }, timeoutSeconds: 5 }
          livenessProbe: { grpc: { port: 50052 }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: { requests: { cpu: "2", memory: 3Gi } }
          volumeMounts: [{ name: weights, mountPath: /weights }]
      volumes: [{ name: weights, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata: { name: vqa }
spec: { clusterIP: None, selector: { app: vqa }, ports: [{ port: 50052 }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: redis }
spec:
  selector: { matchLabels: { app: redis } }
  template:
    metadata: { labels: { app: redis } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 999 }
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [--save, "", --maxmemory, 2gb, --maxmemory-policy, allkeys-lru, --requirepass, $(REDIS_PASSWORD)]
          env:
            - { name: REDIS_PASSWORD, valueFrom: { secretKeyRef: { name: lookhere, key: REDIS_PASSWORD } } }
          resources: { requests: { memory: 2500Mi } }
---
apiVersion: v1
kind: Service
metadata: { name: redis }
spec: { selector: { app: redis }, ports: [{ port: 6379 }] }
