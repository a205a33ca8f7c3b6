# The whole stack, on CPUs. docs/deployment.md has the commands.
name: lookhere

x-image: &image
  build: { context: ., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped

x-service-environment: &service-environment
  LOOKHERE_HOST: 0.0.0.0 # inside the container; the host publishes on loopback only
  LOOKHERE_METRICS_PORT: "9090"
  LOOKHERE_TOKEN: ${LOOKHERE_TOKEN:-}

x-model: &model
  <<: *image
  environment:
    <<: *service-environment
    LOOKHERE_MODEL: ${LOOKHERE_MODEL:-}
    LOOKHERE_VQA_MODEL: ${LOOKHERE_VQA_MODEL:-}
    LOOKHERE_REDIS: redis://redis:6379
  volumes: [weights:/weights]
  stop_grace_period: 70s # calls in flight get a minute
  depends_on:
    redis: { condition: service_healthy }

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 30m # the first start fetches the weights

x-addresses: &addresses
  # Docker's DNS lists every replica, and clients take them in turn.
  LOOKHERE_CAPTIONER: captioner:50051
  LOOKHERE_VQA: vqa:50052

x-ray: &ray
  <<: *image
  shm_size: 1gb
  environment:
    <<: *addresses
    LOOKHERE_RAY: auto
    LOOKHERE_TOKEN: ${LOOKHERE_TOKEN:-}
    # No port of Ray's is published. For its own token as well, set both.
    RAY_AUTH_MODE: ${RAY_AUTH_MODE:-disabled}
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:-}

x-models-ready: &models-ready
  captioner: { condition: service_healthy }
  vqa: { condition: service_healthy }

services:
  redis:
    image: redis:7.4-alpine
    user: redis
    restart: unless-stopped
    command: [redis-server, --port, "6379", --save, "", --maxmemory, "${REDIS_MAXMEMORY:-2gb}",
              --maxmemory-policy, allkeys-lru]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  captioner:
    <<: *model
    command: [lookhere, serve, captioner, --port, "50051"]
    ports: ["127.0.0.1:50051:50051"]
    healthcheck:
      <<: *health
      test: [CMD, lookhere, health, "127.0.0.1:50051"]

  vqa:
    <<: *model
    command: [lookhere, serve, vqa, --port, "50052"]
    ports: ["127.0.0.1:50052:50052"]
    healthcheck:
      <<: *health
      test: [CMD, lookhere, health, "127.0.0.1:50052"]

  web:
    <<: *image
    command: [lookhere, serve, web, --port, "8000"]
    environment:
      <<: [*service-environment, *addresses]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 70s
    depends_on: *models-ready
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]

  ray-head:
    <<: *ray
    command: [ray, start, --head, --block, --port=6379, --num-cpus=0, --disable-usage-stats,
              --object-store-memory=500000000, '--resources={"TPU":0}']
    volumes:
      - ${LOOKHERE_DATA:-./data}:/data:ro
      - runs:/runs
    depends_on: *models-ready
    healthcheck:
      <<: *health
      test: [CMD, ray, health-check, --address, "ray-head:6379"]

  ray-worker:
    <<: *ray
    command: [ray, start, --block, "--address=ray-head:6379", --num-cpus=0,
              --object-store-memory=500000000, '--resources={"TPU":0}']
    depends_on:
      ray-head: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, ray, health-check, --address, "ray-head:6379"]

volumes:
  weights:
  runs:
