PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-package lint docs bench

demo: .venv/base
	$(BIN)/etude train sql

test: .venv/dev
	$(BIN)/python -m pytest --numprocesses 2 -m 'not slow'

test-slow: .venv/dev
	$(BIN)/python -m pytest --numprocesses 2 -m slow

test-package: .venv/dev
	.ci/package

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/dev
	$(BIN)/python docs/generate.py

bench: .venv/bench
	$(BIN)/python -m benchmarks.step_time

.venv/base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Etude needs Python 3.11 or newer: make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: .venv/base
	$(INSTALL) --editable '.[$*]'
	touch $@
