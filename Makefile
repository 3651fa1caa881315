PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint requirements.lock

# Python compiles only the few modules that are used, and must be free to keep them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all pytest lint servers bench lock

install: .venv/.demo

.venv/.created:
	$(PYTHON) -m venv .venv
	touch $@

# One stamp for each extra.
.venv/.%: .venv/.created pyproject.toml requirements.lock
	$(PIP) --editable '.[$*]'
	touch $@

.PRECIOUS: .venv/.%

demo: .venv/.demo
	$(BIN)/cpdg demo

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	scripts/install-servers.sh

test:
	$(MAKE) --jobs 2 lint pytest WHICH='not slow'

# It adds the how-to pages, the demo, API fuzzing, faults, the longest tests, and the other pair of stores for each test
# of both.
test-all:
	$(MAKE) --jobs 2 lint pytest

# One test runs first, so that Numba compiles the model once and not in each process. The tests often wait for servers,
# so three processes suit two cores.
pytest: .venv/.test servers
	$(BIN)/pytest --quiet tests/service/test_lists.py -k "reasons_are"
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "$(WHICH)"

# implicit has no wheel for Python 3.15, and its CUDA part is not needed.
export IMPLICIT_DISABLE_CUDA = 1

bench: .venv/.bench
	$(PIP) --editable ./client
	scripts/install-servers.sh wrk

lock: .venv/.bench
	$(BIN)/pip freeze --exclude-editable > requirements.lock
