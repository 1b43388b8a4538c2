PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# These watch real time pass, or need a server that is still compiling, so they run once the cores are free.
REAL_TIME := $(addprefix tests/agent/,clients kafka_python live stalls test_cases.py test_kafka_versions.py test_run.py test_vendors.py) \
	$(addprefix tests/,backends/test_jaeger.py collectors demo examples/test_java_shop.py)
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --durations 10
# The tests start Python hundreds of times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-java demo-java-stall test test-main test-real-time servers test-quick test-lowest coverage lint notebook

demo: .venv/.demo
	$(BIN)/otel-gap demo

demo-java: .venv/.demo
	$(BIN)/python examples/java/replay.py coupons

demo-java-stall: .venv/.demo
	$(BIN)/python examples/java/replay.py indexer

test: .venv/.dev
	$(MAKE) --no-print-directory --keep-going --jobs 2 servers test-main
	$(MAKE) --no-print-directory test-real-time

servers: .venv/.dev
	nice $(BIN)/python -m tests.servers

test-main: .venv/.dev
	$(NICE) $(PYTEST) $(SELECT) $(addprefix --ignore=,$(REAL_TIME))

test-real-time: .venv/.dev
	$(PYTEST) $(SELECT) $(REAL_TIME)

# The quick real-time tests mostly sleep, so the rest can have the cores meanwhile.
test-quick: .venv/.dev
	$(MAKE) --no-print-directory --keep-going --jobs 2 test-main test-real-time NICE=nice SELECT='-q -m "not slow"'

# Branch coverage, without the tests that repeat others in another environment. Of one part: make coverage TESTS=tests/outbox
TESTS ?= -k "not (million or later_pythons or older_clients)" $(addprefix --ignore=tests/,collectors examples test_wheel.py \
	agent/test_differential.py agent/test_distribution.py agent/test_vendors.py)
coverage: .venv/.dev
	$(BIN)/coverage erase
	-$(BIN)/coverage run -m pytest -q -n 3 --dist loadfile $(TESTS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

# The quick tests, on the oldest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv .venv/lowest
	grep -o '"[a-z][a-z0-9-]*>=[^"]*"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > .venv/lowest/constraints.txt
	.venv/lowest/bin/python -m pip install --quiet -c .venv/lowest/constraints.txt -e ".[dev]"
	.venv/lowest/bin/pytest -m "not slow" --import-mode=prepend  # kafka-python 2.0.2 breaks the other mode

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebook: .venv/.notebook
	$(BIN)/jupyter lab notebooks/trace_export_analysis.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[$*]"
	touch $@
