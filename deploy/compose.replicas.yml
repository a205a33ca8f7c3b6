# Replicas cannot share a port of the host, so each gets a free one: see `docker compose ps`.
services:
  captioner:
    deploy: { replicas: "${CAPTIONERS:-2}" }
    ports: !override ["127.0.0.1::50051"]
  vqa:
    deploy: { replicas: "${ANSWERERS:-1}" }
    ports: !override ["127.0.0.1::50052"]
