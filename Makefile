PYTHON ?= python3
BIN := .venv/bin
# The venv's own programs, such as mpiexec, must be found without activating it.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.DELETE_ON_ERROR:
.PHONY: run install test test-full lint

run: install
	$(BIN)/python -m snakemake

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not full"

test-full: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/lint-imports
	$(BIN)/mypy

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "fugaku-llm needs Python 3.11 or newer. Name one: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable ".[bench,gguf,slurm,tasks]"
	touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable ".[test,lint]"
	touch .venv/installed $@
