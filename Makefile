PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOC := $(BIN)/python -m grpc_tools.protoc -I protos
PROTOS := $(wildcard protos/croupier/v1/*.proto)

.PHONY: demo test lint protos check-protos manifests

demo: $(VENV)/.product
	$(BIN)/croupier train sample:digits --workers 2 --spread always

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(PYTEST_FLAGS)

lint: $(VENV)/.dev check-protos
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

protos: $(VENV)/.dev
	$(PROTOC) --python_out=. --pyi_out=. --grpc_python_out=. $(PROTOS)

check-protos: $(VENV)/.dev
	fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
	$(PROTOC) --python_out=$$fresh --pyi_out=$$fresh --grpc_python_out=$$fresh $(PROTOS) && \
	diff -r -x __init__.py -x __pycache__ $$fresh/croupier/v1 croupier/v1

manifests:
	PATH=$(BIN):$$PATH k8s/render.sh

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@
