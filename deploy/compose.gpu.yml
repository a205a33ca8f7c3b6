# Gives both models a GPU. It needs the NVIDIA Container Toolkit, and an image built with this file.
x-card: &card
  resources:
    reservations:
      devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

x-gpu: &gpu
  environment:
    LOOKHERE_DEVICE: cuda # fail, and not fall back to the CPU, if there is none
  deploy: *card
  depends_on:
    gpu-check: { condition: service_completed_successfully }

services:
  captioner:
    <<: *gpu
    build:
      args: { TORCH_BUILD: "${TORCH_BUILD:-cuda}" }
  vqa: *gpu

  # With a GPU that torch cannot use, the models would restart for ever. This stops `up` instead,
  # and `docker compose logs gpu-check` says why.
  gpu-check:
    image: ${LOOKHERE_IMAGE:-lookhere:0.1.0}
    pull_policy: never
    restart: "no"
    network_mode: none
    deploy: *card
    command:
      - python
      - -c
      - |
        import sys, torch
        from lookhere_services.hardware import why_unusable
        if reason := why_unusable("cuda"):
            sys.exit(
                f"torch {torch.__version__} cannot use the GPU: {reason}\n"
                "The image has CUDA only if `docker compose build` was also given compose.gpu.yml. "
                "That build needs compute capability 7.5 and driver 580, or later. "
                "For older ones, build again with TORCH_BUILD=cu126."
            )
