# `make demo` and `make test` set up .venv by themselves. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

.PHONY: install demo test test-all lint

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/vhred train --workdir=$(DEMO)
	$(BIN)/vhred evaluate --workdir=$(DEMO) --importance_samples=3
	$(BIN)/vhred generate --workdir=$(DEMO) --input=data/samples/contexts.jsonl --samples=3 --temperature=0.7

test: install
	$(PYTEST) -m 'not slow'

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
