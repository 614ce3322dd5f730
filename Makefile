PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)
BIN := .venv/bin
OWN_VENV := tests/libraries/own_venv

.PHONY: demo test test-libraries lint docs reference figures hooks

demo: .venv/installed
	directory=demo/$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/search-train --out $$directory/agent && \
	$(BIN)/search-bench run --out $$directory --policy $$directory/agent --policy random \
	  --policy lawnmower --policy nominal --policy robust --policy forecast-mbf --policy spats && \
	$(BIN)/search-bench watch --policy $$directory/agent --policy nominal --out $$directory/episode.gif

# Each worker starts on its own part of the tests, so they seldom compile one kernel at once.
test: .venv/installed
	$(BIN)/pytest -q -n logical --maxprocesses 4 --dist worksteal

# BenchMARL needs an older TorchRL and JAX is large, so they have a venv of their own.
test-libraries: .venv-libraries/installed
	.venv-libraries/bin/pytest -q $(OWN_VENV)/test_*.py tests/libraries/test_torchrl.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# With -m, the Markdown extension in tools/ can be imported.
docs: .venv/installed
	$(BIN)/python -m zensical build --clean --strict

reference: .venv/installed
	$(BIN)/python -m tools.reference

figures: .venv/installed
	$(BIN)/python -m tools.figures

hooks: .venv/installed
	$(BIN)/pre-commit install

# uv finds the Python that .python-version names, or else downloads it.
.venv/installed: pyproject.toml .python-version | $(filter .venv-uv/%,$(UV))
	"$(UV)" venv --quiet --clear .venv
	"$(UV)" pip install --quiet --compile-bytecode --python .venv \
	  --editable ".[train,geo,torchrl,minari,dev]"
	touch $@

.venv-libraries/installed: pyproject.toml .python-version $(wildcard $(OWN_VENV)/*.txt) \
  | $(filter .venv-uv/%,$(UV))
	"$(UV)" venv --quiet --clear .venv-libraries
	"$(UV)" pip install --quiet --python .venv-libraries --editable . \
	  --requirements $(OWN_VENV)/requirements.txt --overrides $(OWN_VENV)/overrides.txt
	touch $@

# From outside this directory, where pyenv would insist on the version that may be missing.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv
