PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test bench

install: .venv/installed

.venv/installed: pyproject.toml scripts/install.sh
	sh scripts/install.sh $(PYTHON)
	@touch $@

demo: install
	@sh scripts/demo.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: lint
	$(BIN)/pytest

bench: install
	$(BIN)/python scripts/bench.py $(ARGS)
