# Needs Python 3.11 or later, and nothing else: the first run makes .venv, and the control plane installs itself.
# ARGS goes to pytest or to the demo, as in `make test ARGS='-k finalizer'`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# As users have it, without the linters: they bring rich, which structlog would import at each start.
BENCH_VENV := $(VENV)/bench
OLDEST_VENV := $(VENV)/oldest

.PHONY: demo test test-unit coverage test-oldest test-versions zoo bench soak lint e2e-sharded e2e-kind venv

demo: $(VENV)/.demo
	@$(BIN)/python -m examples.demo $(if $(filter-out 0,$(KEEP)),--keep) $(ARGS)

# A file's tests share servers, so they stay on one worker.
PYTEST := python -m pytest -q -rfEs --numprocesses=2 --dist=loadfile
test: venv
	$(BIN)/$(PYTEST) $(ARGS)

# These share no servers, so an idle worker may take any.
UNIT := $(PYTEST) --dist=worksteal -p tests.unit_only
test-unit: venv
	$(BIN)/$(UNIT) $(ARGS)

coverage: venv
	$(BIN)/$(UNIT) --cov $(ARGS)

# Each `>=` in pyproject.toml becomes `==`.
test-oldest:
	@mkdir -p $(OLDEST_VENV)
	@grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(OLDEST_VENV)/constraints.txt
	@PIP_CONSTRAINT=$(OLDEST_VENV)/constraints.txt $(MAKE) --no-print-directory venv VENV=$(OLDEST_VENV)
	$(OLDEST_VENV)/bin/$(PYTEST) $(ARGS)

# The oldest and the newest Python and API server, as PYTHON-KUBERNETES. They come from conda-forge, into the user's cache.
# ARGS replaces the choice of tests.
VERSIONS ?= 3.11-1.29 3.15-1.34
VERSIONS_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ctrlrt/versions
VERSIONS_TESTS := tests/api/test_any_server.py tests/examples/test_database.py
test-versions: $(VERSIONS:%=test-version-%)

test-version-%: $(VERSIONS_CACHE)/%/complete
	@$(MAKE) --no-print-directory venv VENV=$(VENV)/$* PYTHON=$(<D)/bin/python
	@$(VENV)/$*/bin/python --version && $(<D)/bin/kube-apiserver --version
	KUBEBUILDER_ASSETS=$(<D)/bin $(VENV)/$*/bin/$(PYTEST) $(or $(ARGS),$(VERSIONS_TESTS))

.PRECIOUS: $(VERSIONS_CACHE)/%/complete
$(VERSIONS_CACHE)/%/complete: | $(VENV)/.demo
	$(BIN)/python -m ctrlrt.testing._installer $(@D) $(VERSIONS_CACHE)/downloads \
		'python $(firstword $(subst -, ,$*)).*' 'kubernetes-server $(lastword $(subst -, ,$*)).*'
	@touch $@

# explore on the zoo, the examples and a new project, with every disturbance. Each repeat runs, even after a failure.
REPEATS ?= 10
ZOO_TESTS := tests/zoo tests/examples/test_explored.py tests/scaffold/test_from_scratch.py::test_its_own_tests_pass
zoo: venv
	@failed=0; for each in $$(seq $(REPEATS)); do \
		ZOO_FULL=1 $(BIN)/$(PYTEST) $(or $(ARGS),$(ZOO_TESTS)) || failed=$$((failed + 1)); \
	done; echo "$$failed of $(REPEATS) repeats failed"; test $$failed = 0

# About 70 minutes, on a machine that does nothing else. Each part fails if it misses a limit, but all of them run.
BENCHMARKS := 'mirror --chart=docs/performance.svg' children scaling managed_resource karmada lua bundle shards faults \
	sharded_cache members
bench: $(BENCH_VENV)/.bench
	@missed=0; for each in $(BENCHMARKS); do $(BENCH_VENV)/bin/python -m e2e.bench.$$each || missed=1; done; exit $$missed

soak: venv
	$(BIN)/python -m e2e.chaos $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Some scenarios kill the replicas, so Leases have to expire within a scenario's patience.
SHARDED := --shards=12 --leader-election-id=e2e --leader-election-lease-duration=4s \
	--leader-election-renew-deadline=3s --leader-election-retry-period=500ms
e2e-sharded: venv
	$(BIN)/python -m pytest -q e2e/test_scenarios.py --replicas=2 $(addprefix --manager-flag=,$(SHARDED)) $(ARGS)

e2e-kind: venv
	$(BIN)/python -m e2e.kind $(ARGS)

venv: $(VENV)/.dev

# Each stamp stands for the extras that it installs. The demo does without the linters.
$(VENV)/.demo: EXTRA = karmada,testing
$(VENV)/.dev: EXTRA = dev
$(BENCH_VENV)/.bench: EXTRA = bench
$(VENV)/.demo $(VENV)/.dev $(BENCH_VENV)/.bench: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ctrlrt needs Python 3.11 or later: name one, as in `make PYTHON=python3.12`")'
	@echo "Installing ctrlrt[$(EXTRA)] into $(@D) ..."
	@test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRA)]'
	@touch $@
