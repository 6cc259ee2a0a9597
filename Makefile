PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLES ?= 500

.PHONY: demo test test-light lint docs installs live bench mutants

demo: $(VENV)/.base  ## Print the plan of a published run.
	@$(BIN)/python docs/examples/pythia.py

test: $(VENV)/.dev  ## Every test, real training included. The pinned frameworks need Python 3.11 or later.
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

test-light: $(VENV)/.light  ## The tests that need no framework, on any supported Python.
	$(BIN)/pytest -q -n 2 --ignore tests/live

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev  ## Build the manual into site/. Any warning is an error.
	$(BIN)/mkdocs build --strict

installs:  ## Install from a wheel and from a git URL, and use each outside the checkout.
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; $(PYTHON) -m venv "$$work/venv"; cd "$$work"; \
	venv/bin/pip wheel -q --no-deps "$(CURDIR)"; \
	for source in stepcalc-*.whl "git+file://$(CURDIR)"; do \
		venv/bin/pip install -q "$$source"; \
		venv/bin/python "$(CURDIR)/docs/examples/pythia.py" | grep -q '(154)'; \
		venv/bin/stepcalc --help > /dev/null; \
		test -f venv/lib/*/site-packages/stepcalc/py.typed; \
		venv/bin/pip uninstall -qy stepcalc; \
	done

live: $(VENV)/.dev  ## Hold EXAMPLES fresh configurations against each real framework.
	OMP_NUM_THREADS=1 STEPCALC_LIVE_EXAMPLES=$(EXAMPLES) HYPOTHESIS_PROFILE=long $(BIN)/pytest -q -n 2 \
		tests/live/test_lightning.py tests/live/test_transformers.py tests/live/test_accelerate.py \
		tests/live/test_keras.py tests/live/test_preflight_lightning.py tests/live/test_preflight_trainer.py

live-%: .venv-%/.ready  ## The same for a framework that needs a venv of its own, as in live-trl.
	OMP_NUM_THREADS=1 .venv-$*/bin/python -m tests.differential.$* --count $(EXAMPLES)

bench: $(VENV)/.dev  ## The ratios of docs/development/evidence.md.
	OMP_NUM_THREADS=1 MPLBACKEND=Agg $(BIN)/python -m benchmarks

mutants: $(VENV)/.dev  ## Mutation testing of the core; see docs/development/evidence.md.
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.mutation $(MUTANTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.light: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[testing]' 'hypothesis<=6.177.3' pytest pytest-xdist
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

.PRECIOUS: .venv-%/.ready
.venv-%/.ready: tests/differential/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install -q -e . -r $<
	$(if $(wildcard $(<:.txt=.no-deps.txt)),.venv-$*/bin/pip install -q --no-deps --ignore-requires-python -r $(<:.txt=.no-deps.txt))
	@touch $@
