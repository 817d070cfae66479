PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: run bench chaos test lint setup

run: setup
	$(BIN)/autopop up --demo $(ARGS)

test: lint
	@DATABASE_URL= $(BIN)/python scripts/install.py postgres
	@$(BIN)/python scripts/install.py chromium
	$(BIN)/pytest $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

chaos: setup
	$(BIN)/python -m chaos $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/autopop makemigrations --check --dry-run

setup: $(UV)
	@test -d .venv || echo "Installing autopop's Python packages into .venv/."
	$(UV) sync --locked --compile-bytecode
	@$(BIN)/python -m compileall -q autopop
	@$(BIN)/python scripts/install.py postgres

$(UV):
	@$(PYTHON) scripts/install.py uv
