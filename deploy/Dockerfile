# One image for every service. Build it from the repository's root.
FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /opt/lookhere

# Dependencies come first, so that a change to the code does not reinstall torch.
COPY pyproject.toml constraints.txt ./
COPY deploy/requirements.py ./
# Which build of torch: "cpu" leaves out 4 GB of CUDA libraries, and "cuda" is PyPI's (see
# constraints.txt). Another of PyTorch's own, such as "cu126", suits an older GPU or driver.
# uv knows where PyTorch keeps each. A TORCH_INDEX, such as a mirror of yours, takes their place.
ARG TORCH_BUILD=cpu
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_INDEX" ]; then \
      pip install -c constraints.txt --index-url "$TORCH_INDEX" torch torchvision; \
    elif [ "$TORCH_BUILD" != cuda ]; then \
      pip install -c constraints.txt uv \
      && uv pip install --python /usr/local/bin/python --no-cache -c constraints.txt \
        --torch-backend "$TORCH_BUILD" torch torchvision \
      && pip uninstall --yes uv; \
    fi
RUN python requirements.py cluster describe train transformers > requirements.txt \
    && pip install -c constraints.txt -r requirements.txt

# Health checks call wget. Ray queries cloud metadata addresses unless it finds that file.
RUN apt-get update && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 lookhere \
    && echo '{}' > /home/lookhere/ray_bootstrap_config.yaml \
    && install -d -o lookhere -g lookhere /weights /runs /secrets /home/lookhere/.ray

COPY README.md ./
COPY src src
COPY cli cli
COPY services services
COPY evaluation evaluation
RUN pip install --no-deps .

USER 1000
WORKDIR /runs
ENV HOME=/home/lookhere HF_HOME=/weights \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
CMD ["lookhere", "--help"]
