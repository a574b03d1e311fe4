# Each target makes .venv and installs what it needs, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := -m pip --quiet --disable-pip-version-check
# One worker more than there are cores, since tests also wait.
PYTEST := pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1))
# What depends most on the version of Python: cells, and values that another version stored.
TESTS ?= tests/runtime/test_cases.py::test_case tests/runtime/test_cells.py tests/release/test_kept_workspaces.py -k 'not worker'
PYTHONS ?= 3.12 3.13 3.14
export CSV
# The tests start thousands of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# Without npm, the tests that run the real coding clients skip.
CLIENTS := $(if $(shell command -v npm),.venv/clients/installed)

.PHONY: demo demo-ui test test-system test-portable test-windows thorough pythons lint bench

demo: .venv/has-demo
	@$(BIN)/python examples/demo.py $${CSV:+"$$CSV"}

demo-ui: .venv/has-demo .venv/has-ui .venv/has-agent
	@$(BIN)/python examples/demo.py $${CSV:+"$$CSV"} --ui

test: .venv/has-dev
	$(BIN)/$(PYTEST) -m 'not system and not thorough'

test-system: .venv/has-dev $(CLIENTS)
	$(BIN)/$(PYTEST) -m 'system and not thorough'

# As on macOS: every short cut that only Linux has is off.
test-portable: .venv/has-dev
	COLDBOOT_PORTABLE=1 $(BIN)/$(PYTEST) -m 'not system and not thorough' $(ONLY)

test-windows: .venv/has-dev
	scripts/windows -m pytest -q -n 2 -p no:cacheprovider --basetemp=Z:/tmp/coldboot-windows \
		-m 'not system and not thorough or on_wine' $(ONLY)

thorough: .venv/has-dev $(CLIENTS)
	$(BIN)/$(PYTEST) -m thorough

pythons: $(foreach version,$(PYTHONS),.venv/$(version)/has-dev)
	for version in $(PYTHONS); do .venv/$$version/bin/$(PYTEST) $(TESTS) || exit; done

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# The sandbox is for Linux alone.
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --follow-imports silent --exclude runtime/sandbox/
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python bench $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "coldboot needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/%/has-dev: pyproject.toml constraints.txt | $(BIN)/python
	"$$(scripts/find-python $*)" -m venv $(@D)
	$(@D)/bin/python $(PIP) install --no-compile -c constraints.txt -e '.[dev]'
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) install -c constraints.txt -e '.[$*]'
	@touch $@

.venv/clients/installed: tests/clients/package.json | $(BIN)/python
	@mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error
	node $(@D)/node_modules/@anthropic-ai/claude-code/install.cjs
	node $(@D)/node_modules/opencode-ai/postinstall.mjs
	@touch $@
