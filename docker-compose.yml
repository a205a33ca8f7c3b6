# The whole stack, on CPUs. docs/deployment.md has the commands.
name: lookhere

x-image: &image
  image: ${LOOKHERE_IMAGE:-lookhere:0.1.0}
  pull_policy: never # it is built here, once, by the captioner's `build`
  init: true
  restart: unless-stopped

x-token: &token
  LOOKHERE_TOKEN: ${LOOKHERE_TOKEN:-}
  # Without that, the first service to start makes a token, which the volume keeps. To read it:
  # docker compose exec web cat /secrets/token
  # The servers also get it as a flag, so that an image too old to know it stops, and is not open.
  LOOKHERE_TOKEN_FILE: /secrets/token

x-service-environment: &service-environment
  <<: *token
  LOOKHERE_HOST: 0.0.0.0 # inside the container; the host publishes on loopback only
  LOOKHERE_METRICS_PORT: "9090"

x-model-environment: &model-environment
  <<: *service-environment
  LOOKHERE_REDIS: unix:///redis/redis.sock
  # These are passed on if they are set.
  LOOKHERE_MODEL:
  LOOKHERE_ADAPTER:
  LOOKHERE_VQA_MODEL:
  LOOKHERE_PRECISION:
  HF_TOKEN:
  HF_ENDPOINT:

x-model: &model
  <<: *image
  volumes:
    - secrets:/secrets
    - weights:/weights
    - redis:/redis:ro
    - { type: bind, source: "${LOOKHERE_MODELS:-./models}", target: /models, read_only: true,
        bind: { create_host_path: true } }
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
    <<: [*token, *addresses]
    LOOKHERE_RAY: auto
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: # unless this is set, the head makes one, in the volume `ray-token`

x-models-ready: &models-ready
  captioner: { condition: service_healthy }
  vqa: { condition: service_healthy }

services:
  redis:
    image: redis:7.4-alpine
    user: redis
    restart: unless-stopped
    # Every user of a Linux host can reach a container's ports. So Redis has none, only a socket
    # in a volume that the two models mount. They run as another user, hence its permissions.
    network_mode: none
    volumes: ["redis:/data"]
    command: [redis-server, --port, "0", --unixsocket, /data/redis.sock, --unixsocketperm, "666",
              --save, "", --maxmemory, "${REDIS_MAXMEMORY:-2gb}", --maxmemory-policy, allkeys-lru]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -s, /data/redis.sock, ping]

  captioner:
    <<: *model
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: { TORCH_BUILD: "${TORCH_BUILD:-cpu}", TORCH_INDEX: "${TORCH_INDEX:-}" }
    command: [lookhere, serve, captioner, --port, "50051", --token-file, /secrets/token]
    # Left alone, torch takes every core of the host in each container.
    environment:
      <<: *model-environment
      OMP_NUM_THREADS: ${CAPTIONER_THREADS:-2}
      LOOKHERE_DESCRIBE: ${LOOKHERE_DESCRIBE:-1} # 0 leaves the segmenter out
      LOOKHERE_SEGMENTER:
      LOOKHERE_NAMER: # `none` leaves the second look out
      LOOKHERE_NOUNS:
      LOOKHERE_FINDER: # the default loads when first needed; `none` leaves it out
    deploy: { resources: { reservations: { memory: 5500m } } }
    ports: ["127.0.0.1:50051:50051"]
    healthcheck:
      <<: *health
      test: [CMD, lookhere, health, "127.0.0.1:50051"]

  vqa:
    <<: *model
    command: [lookhere, serve, vqa, --port, "50052", --token-file, /secrets/token]
    environment: { <<: *model-environment, OMP_NUM_THREADS: "${VQA_THREADS:-2}" }
    deploy: { resources: { reservations: { memory: 3g } } }
    ports: ["127.0.0.1:50052:50052"]
    healthcheck:
      <<: *health
      test: [CMD, lookhere, health, "127.0.0.1:50052"]

  web:
    <<: *image
    command: [lookhere, serve, web, --port, "8000", --token-file, /secrets/token]
    environment:
      <<: [*service-environment, *addresses]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["secrets:/secrets"]
    stop_grace_period: 70s
    depends_on: *models-ready
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]

  # Each node is told its address, which Ray would otherwise find by a route to a public server.
  ray-head:
    <<: *ray
    command:
      - sh
      - -c
      - >-
        ray get-auth-token --generate > /dev/null &&
        exec ray start --head --block --port=6379 --num-cpus=0 --disable-usage-stats
        --node-ip-address="$$(hostname -i)" --object-store-memory=500000000 --resources='{"TPU":0}'
    volumes:
      - { type: bind, source: "${LOOKHERE_DATA:-./data}", target: /data, read_only: true,
          bind: { create_host_path: true } }
      - runs:/runs
      - secrets:/secrets:ro
      - ray-token:/home/lookhere/.ray
    depends_on: *models-ready
    healthcheck:
      <<: *health
      test: [CMD, ray, health-check, --address, "ray-head:6379"]

  ray-worker:
    <<: *ray
    command:
      - sh
      - -c
      - >-
        exec ray start --address=ray-head:6379 --block --num-cpus=0
        --node-ip-address="$$(hostname -i)" --object-store-memory=500000000 --resources='{"TPU":0}'
    volumes: ["secrets:/secrets:ro", "ray-token:/home/lookhere/.ray:ro"]
    depends_on:
      ray-head: { condition: service_healthy }
    healthcheck: # of this node, where `ray health-check` would ask the head
      <<: *health
      test: [CMD, wget, -q, -O-, "http://ray-worker:52365/api/local_raylet_healthz"]

volumes:
  secrets:
  weights:
  redis:
  runs:
  ray-token:
