PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: install pong test test-all test-quick check docs bench bench-quick

install: .venv/installed

# Only what rlcli itself needs: no extra, and no tool.
.venv/core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rlcli needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	$(BIN)/python -m compileall -q src
	@touch $@

.venv/installed: .venv/core
	$(INSTALL) '.[box2d,minari,mlflow,mujoco,onnx,pettingzoo,pgx,ray,synthesis,tune,wandb,dev]'
	@touch $@

pong: .venv/core
	$(BIN)/rlcli train dddqn --game Pong --stop-at 18

# A third process works while the others wait for the disk or for a child.
test: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not thorough"

test-all: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv-peers/installed: bench/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement bench/peers.txt
	@touch $@

bench: install .venv-peers/installed
	$(INSTALL) . $$(grep highway-env bench/peers.txt)
	$(BIN)/python bench/ratios.py
	$(BIN)/python bench/collecting.py

bench-quick: install .venv-peers/installed
	$(BIN)/python bench/ratios.py --quick

docs: install
	$(BIN)/python docs/tools/options_page.py > docs/options.md
	$(BIN)/python docs/tools/settings_page.py > docs/settings.md
	$(BIN)/python docs/tools/results_page.py > docs/results.md
