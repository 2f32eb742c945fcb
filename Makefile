# Each target first installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
LOWEST := .venv-lowest
JOBS ?= 2
PYTEST := -m pytest -n $(JOBS) --dist loadfile

.PHONY: demo test test-all test-torch test-lowest lint docs

demo: .venv/installed
	$(BIN)/fmridecode train --task motor --cnn 3d

# The quick tests.
test: .venv/with-$(EXTRAS)
	$(BIN)/python $(PYTEST) -m 'not slow'

# The rest: clusters, installation, the manual's examples and long trainings.
test-all: .venv/with-$(EXTRAS)
	$(BIN)/python $(PYTEST) -m 'slow and not torch'

# Those that need PyTorch, which is several GB with its CUDA libraries.
test-torch: .venv/with-dev,torch
	FMRIDECODE_NO_SKIPS=1 $(BIN)/python $(PYTEST) -m torch

# The quick tests, on the lower bounds in pyproject.toml. Those need Python 3.11 or 3.12.
test-lowest: $(LOWEST)/with-$(EXTRAS)
	$(LOWEST)/bin/python $(PYTEST) -m 'not slow'

lint: .venv/with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A warning is an error.
docs: .venv/with-docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs . site

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	touch '$@'

$(LOWEST)/with-%: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/python -m pip install -q --no-compile -c $(LOWEST)/bounds.txt -e '.[$*]'
	touch '$@'
