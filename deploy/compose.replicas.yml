# Replicas cannot share a port of the host, so each gets a free one: see `docker compose ps`.
# `!override` needs Compose 2.24.4 or later.
services:
  captioner:
    deploy: { replicas: "${CAPTIONERS:-2}" }
    ports: !override ["127.0.0.1::50051"]
  vqa:
    deploy: { replicas: "${ANSWERERS:-1}" }
    ports: !override ["127.0.0.1::50052"]
