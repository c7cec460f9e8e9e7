# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12 demo`.
PYTHON ?= python3 python3.13 python3.12 python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
# `make test POSTGRES=16` gets that major version and tests on it. By default the tests use the machine's server.
POSTGRES =
# A worker takes a whole file, so that the file's templates and servers are made only once.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	$(if $(POSTGRES),--postgres=$(POSTGRES))
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command 'make lock'

# The tests start hundreds of processes, and each would compile our modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo demo-ui test test-slow test-core test-ceph test-image test-16 test-all lint bench soak reference lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Set up .venv and do nothing else

demo: $(INSTALLED) ## Archive a generated store, and show before and after
	@$(BIN)/archive-pipeline demo

demo-ui: $(INSTALLED) ## Open Dagster's UI on a generated store
	@$(BIN)/archive-pipeline demo --ui

test: $(INSTALLED) ## Run the quicker tests, which need only Python and PostgreSQL
	@echo 'make test-all also runs the slow tests, and those that need Ceph, chromium, redis-server, pgbouncer or promtool.'
	$(PYTEST) -m 'not slow and not system_programs' $(ARGS)

test-slow: $(INSTALLED) ## Run the tests that `make test` leaves out
	$(PYTEST) -m 'slow or system_programs' $(ARGS)

test-core: $(INSTALLED) ## Run the tests that CI repeats on PostgreSQL 15
	$(PYTEST) -m 'core or full_build' $(ARGS)

test-ceph: $(INSTALLED) ## Try the cold tier on a real Ceph. It needs Debian's radosgw, ceph-mon and ceph-osd
	$(PYTEST) --numprocesses 0 archive_pipeline_tests/cold/test_ceph.py $(ARGS)

test-image: $(INSTALLED) ## Build the image, and archive and freeze in it. It needs root, and Debian's buildah and debootstrap
	$(BIN)/python -m archive_pipeline_tests.image

test-16: ## Get PostgreSQL 16 and run `make test` on it. Every test target accepts POSTGRES=16
	$(MAKE) test POSTGRES=16

test-all: $(INSTALLED) ## Run every test
	$(PYTEST) $(ARGS)

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(INSTALLED) ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED) ## Run the commands that move rows, under writes and faults. ARGS='--faults 1000 --seed 1'
	$(BIN)/python -m archive_pipeline_tests.soak $(ARGS)

reference: $(INSTALLED) ## Write docs/reference.md from the code
	$(BIN)/python -m archive_pipeline_tests.docs.reference

lock: $(INSTALLED) ## Pin requirements/ from pyproject.toml. ARGS=--upgrade moves to the newest versions
	$(COMPILE) --all-extras --output-file requirements/dev.txt $(ARGS)
	$(COMPILE) --extra celery --constraint requirements/dev.txt --output-file requirements/image.txt

$(INSTALLED): requirements/dev.txt pyproject.toml | $(BIN)/pip
	@echo 'Installing the pinned dependencies into .venv. The first time, this takes a minute or two.'
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--requirement requirements/dev.txt --editable .
	@touch $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
			"$$python" -m venv .venv && exit 0; \
			echo "$$python can't create .venv. On Debian and Ubuntu it needs the package python3-venv." >&2; \
			exit 1; \
		fi; \
	done; \
	found=$$($(firstword $(PYTHON)) --version 2>/dev/null || echo missing); \
	echo "archive-pipeline needs Python 3.11 or later, and $(firstword $(PYTHON)) is $$found." >&2; \
	echo 'Install a newer one, or name it: make PYTHON=/path/to/python3.12 $(MAKECMDGOALS)' >&2; \
	exit 1
