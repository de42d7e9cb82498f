BIN := .venv/bin

.PHONY: install demo lint quick test bench gpu

install: .venv/installed

# PYTHON=PATH chooses the interpreter.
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

quick: install
	$(BIN)/pytest -m quick

test: lint
	$(BIN)/pytest

bench: install
	$(BIN)/python scripts/bench.py $(ARGS)

# This installs nothing, so that it also runs on a GPU image with a Python and a torch of its own.
gpu:
	$(or $(PYTHON),$(wildcard $(BIN)/python),python3) scripts/gpu.py $(ARGS)
