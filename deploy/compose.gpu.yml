# Gives both models a GPU. It needs the NVIDIA Container Toolkit.
x-gpu: &gpu
  environment:
    LOOKHERE_DEVICE: cuda # fail, and not fall back to the CPU, if there is none
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  captioner: *gpu
  vqa: *gpu
