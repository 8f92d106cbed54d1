PYTHON ?= python3
PROFILE ?= pcma/intersection/pcmasac_directpref_vector
BIN := .venv/bin

.PHONY: run test lint install

run: install
	$(BIN)/python scripts/run.py --profile $(PROFILE) $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py --dev
	touch .venv/installed $@
