# Needs Python 3.11 or later. Everything else is installed into .venv and .cache.
SYSTEM_PYTHON ?= python3
PYTHON := .venv/bin/python
STREAMKIT := .venv/bin/streamkit
READY := .venv/.ready
PEERS := .cache/peers/.ready

.PHONY: demo test lint bench

demo: $(READY)
	@$(PYTHON) configs/generate.py
	@$(STREAMKIT) run configs/plant.yaml
	@$(STREAMKIT) verify configs/plant.yaml
	@$(STREAMKIT) report configs/out/plant.jsonl -o configs/out/plant.html

test: lint kafka-jars test-tools
	$(PYTHON) -m pytest -n 2 --dist loadgroup

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: $(READY) $(PEERS) kafka-jars
	$(PYTHON) -m pip install -q -c constraints.txt -e '.[bench]'
	$(PYTHON) -m benchmarks $(AREAS)

$(READY): pyproject.toml constraints.txt
	$(SYSTEM_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamkit needs Python 3.11 or later; try make SYSTEM_PYTHON=python3.11")'
	test -x $(PYTHON) || $(SYSTEM_PYTHON) -m venv .venv
	$(PYTHON) -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@

$(PEERS): benchmarks/peers.txt
	$(SYSTEM_PYTHON) -m venv .cache/peers
	.cache/peers/bin/python -m pip install -q -r benchmarks/peers.txt
	touch $@

-include deploy/kafka/kafka.mk deploy/tools.mk
