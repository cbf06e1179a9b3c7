PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-package lint docs bench gpu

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
	$(BIN)/python -m docs.generate

bench: .venv/bench
	$(BIN)/python -m benchmarks.step_time

gpu: .venv/dev
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "There is no CUDA device.")'
	$(BIN)/python -m pytest -m gpu tests/scaling/test_accelerator.py
	$(BIN)/python -m benchmarks.random_weights 1.7b --device cuda --side tree --side transformers

.venv/base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Etude needs Python 3.11 or newer: make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: .venv/base
	$(INSTALL) --editable '.[$*]'
	touch $@
