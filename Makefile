PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: run bench chaos test test-unit test-e2e lint setup

run: setup
	$(BIN)/autopop up --demo $(ARGS)

test: setup
	@DATABASE_URL= $(BIN)/python scripts/install.py postgres
	@$(BIN)/python scripts/install.py chromium
	@PYTHONDONTWRITEBYTECODE= $(MAKE) --no-print-directory --jobs 3 --keep-going --old-file setup test-e2e test-unit lint

# These mostly wait, so the rest runs beside them and gives way. The two folders never share a
# process, as Django refuses queries in a thread where Playwright's event loop runs.
test-e2e: setup
	$(BIN)/pytest e2e --quiet --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-unit: setup
	nice $(BIN)/pytest tests --quiet --numprocesses 2 --dist worksteal $(ARGS)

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
