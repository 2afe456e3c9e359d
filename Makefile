PYTHON ?= python3
TORCH_INDEX_URL ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --quiet --constraint constraints.txt
# The venv's own programs, such as mpiexec, must be found without activating it.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.DELETE_ON_ERROR:
.PHONY: run install test test-full lint constraints

run: install
	@$(BIN)/python -m snakemake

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
	@$(PYTHON) -m venv .venv

# PyPI's PyTorch brings gigabytes of CUDA, on Arm too.
.venv/torch-tried: constraints.txt | .venv/pyvenv.cfg
	@echo "Installing into .venv, which takes a few minutes."
	@$(INSTALL) --no-deps --retries 0 --timeout 30 --index-url $(TORCH_INDEX_URL) torch 2>$@.log || \
	  echo "$(TORCH_INDEX_URL) gave no PyTorch ($@.log), so it comes from pip's own index."
	@touch $@

.venv/installed: pyproject.toml .venv/torch-tried
	@$(INSTALL) --editable ".[bench,gguf,slurm,tasks]"
	@touch $@

.venv/installed-dev: pyproject.toml .venv/torch-tried
	$(INSTALL) --editable ".[test,lint]"
	touch .venv/installed $@

# Records what .venv holds now, after an upgrade that has passed the tests.
constraints:
	{ head -n 1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable | \
	  sed 's/+.*//' | tr 'A-Z_' 'a-z-' | grep -Ev '^(nvidia-|cuda-|triton)'; } >.venv/constraints.txt
	mv .venv/constraints.txt constraints.txt
