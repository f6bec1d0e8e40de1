# Needs only Python 3.15 or later and make. Everything is installed in .venv.

PYTHON ?= python3
TEST_PROCESSES ?= 2
INSTALL_SOURCES ?= wheel git
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock
SOURCES := app bench tests
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help install demo test lint format docs fixtures golden lock kafka kafka-stop \
	install-check upgrade-check bench papers kdd soak chaos simulate fuzz

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Shoal needs Python 3.15 or later: make PYTHON=python3.15 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

.venv/.app: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[ui]'
	@touch $@

.venv/.dev: .venv/.app
	$(INSTALL) --editable . --requirement pyproject.toml --all-extras --group dev
	@touch $@

.venv/.bench: .venv/.dev
	$(INSTALL) --group bench
	@touch $@

install: .venv/.app ## Install the shoal command in .venv/bin

demo: .venv/.app ## Watch the worker cluster an evolving stream (ARGS=--ui adds the page)
	@$(BIN)/shoal demo $(ARGS)

test: .venv/.dev ## Run the tests; those on real Kafka need Java 25 and Maven, or Docker
	$(BIN)/python -m pytest --numprocesses=$(TEST_PROCESSES) --dist=loadfile $(ARGS)

lint: .venv/.dev ## Check format, style, types and import layers
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev ## Format the code
	$(BIN)/ruff check --fix-only --quiet $(SOURCES)
	$(BIN)/ruff format $(SOURCES)

docs: .venv/.dev ## Write docs/settings.md from the code
	$(BIN)/python -m tests.docs.settings_page

fixtures: .venv/.dev ## Write the current format's missing fixtures; never overwrites one
	$(BIN)/python -m tests.compatibility.write_fixtures

golden: .venv/.dev ## Record golden output again after a deliberate change (ENGINE=name or all)
	$(BIN)/python -m tests.compatibility.golden $(ENGINE)

lock: | $(BIN)/uv ## Bring requirements.lock in line with pyproject.toml (ARGS=--upgrade)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --no-annotate \
		--custom-compile-command 'make lock' --all-extras --group dev --group bench \
		--output-file requirements.lock pyproject.toml $(ARGS)

kafka: .venv/.dev ## Start real Kafka in the background on 127.0.0.1:9092
	@$(BIN)/python -m tests.support.broker start

kafka-stop: .venv/.dev ## Stop it, and delete its data
	@$(BIN)/python -m tests.support.broker stop

install-check: | $(BIN)/uv ## Run the demo outside the checkout, from a wheel and from a git URL
	bash .ci/install-check $(INSTALL_SOURCES)

upgrade-check: .venv/.dev ## Continue a released version's deployment on real Kafka (ARGS=--help)
	$(BIN)/python -m tests.compatibility.upgrade_check $(ARGS)

bench: .venv/.bench ## Speed and quality beside other libraries (DATA=directory, ARGS=--help)
	$(BIN)/python -m bench $(if $(DATA),--data $(DATA)) $(ARGS)

papers: .venv/.bench ## The papers' experiments (DATA=directory)
	$(BIN)/python -m bench.papers $(DATA) $(ARGS)

kdd: .venv/.dev ## All of KDD Cup 99's 10% set through real Kafka (DATA=directory)
	$(BIN)/python -m bench.kdd $(DATA) $(ARGS)

soak: .venv/.dev ## 20 million records through real Kafka: does the cost stay flat?
	$(BIN)/python -m bench.soak $(ARGS)

chaos: .venv/.dev ## Kill, freeze and restart workers and brokers under load
	$(BIN)/python -m tests.worker.chaos $(ARGS)

simulate: .venv/.dev ## 1,000 seeded crash simulations on an in-memory log
	$(BIN)/python -m tests.worker.simulation --seeds 1000 $(ARGS)

fuzz: .venv/.dev ## Fuzz the parsers
	$(BIN)/python -m bench.fuzz $(ARGS)
