PYTHON ?= python3
BIN := .venv/bin

CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)

.PHONY: demo test lint minio

demo: .venv/installed
	$(BIN)/leakgauge demo

test: .venv/installed-dev minio
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without a server, the tests of buckets skip and say why.
minio:
	@command -v minio >/dev/null || test -x .tools/bin/minio || test -z "$(CONDA)" || \
		"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.tools" --override-channels -c conda-forge minio-server || true

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/installed
