PYTHON ?= python3
BIN := .venv/bin
PROTOC := .tools/protoc/bin/python -m grpc_tools.protoc -I protos
PROTOS := $(wildcard protos/lookhere/v1/*.proto)

.PHONY: demo test test-image lint benchmark gpu-check stubs check-protos label-studio

demo: .venv/.installed
	$(BIN)/lookhere demo

# ALL=1 adds real weights, Ray, browsers, training, TorchServe, packaging and faults.
test: .venv/.installed-dev
	$(BIN)/pytest $(if $(ALL),,-m "not slow and not weights")

# Builds the image and starts the compose stack: with Docker, or else as root with buildah.
test-image: .venv/.installed-dev
	LOOKHERE_TEST_STRICT=1 $(BIN)/pytest tests/image

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA has photos with their own boxes. AGAINST is a commit to compare with. FLAGS go as they are.
benchmark: .venv/.installed-engines
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)") $(if $(AGAINST),--against "$(AGAINST)") $(FLAGS)

# DEVICE=cpu rehearses it.
gpu-check: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu_check $(if $(DEVICE),--device $(DEVICE))

stubs: .tools/protoc/.installed
	$(PROTOC) --python_out=src --pyi_out=src --grpc_python_out=src $(PROTOS)

# Needs buf.
check-protos: .tools/protoc/.installed
	buf lint protos
	rm -rf .tools/stubs && mkdir .tools/stubs
	$(PROTOC) --python_out=.tools/stubs --pyi_out=.tools/stubs --grpc_python_out=.tools/stubs $(PROTOS)
	diff -r -x __init__.py -x __pycache__ .tools/stubs/lookhere/v1 src/lookhere/v1

# For its tests. It pins many packages, so it gets a place of its own.
label-studio: .tools/label-studio/.installed

.tools/label-studio/.installed:
	$(PYTHON) -m venv .tools/label-studio
	.tools/label-studio/bin/pip install --quiet --no-compile label-studio==1.23.2
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[describe]'
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/.installed

.venv/.installed-engines: .venv/.installed-dev
	$(BIN)/pip install --quiet -c constraints.txt -e '.[engines]'
	touch $@

# Stubs refuse a runtime older than their generator, so it is an old one, in a place of its own.
.tools/protoc/.installed:
	$(PYTHON) -m venv .tools/protoc
	.tools/protoc/bin/pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	touch $@
