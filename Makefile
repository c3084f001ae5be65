# Needs Python 3.11 or later. Everything else is installed into .venv and .cache.
SYSTEM_PYTHON ?= python3
PYTHON := .venv/bin/python
STREAMKIT := .venv/bin/streamkit
INSTALL := $(PYTHON) -m pip install -q -c constraints.txt
INSTALLED := .venv/.installed
READY := .venv/.ready
# There are more workers than cores, since those that drive a broker or a database mostly wait for it.
WORKERS ?= 4
SHARED := --dist loadgroup --no-loadscope-reorder

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-lowest test-programs kernels lint bench constraints

demo: $(INSTALLED) ## Archive, query and summarize made-up readings, check the certificates and write a report
	@$(PYTHON) configs/generate.py
	@$(STREAMKIT) summarize archive configs/data/export.csv --value '*' --time ts --tolerance auto -o configs/out/archive.parquet
	@$(STREAMKIT) query configs/out/archive.parquet --every 1d
	@echo; echo "A day of one boiler in 16 buckets:"
	@$(STREAMKIT) summarize max-error configs/data/plant.csv --value temperature --where boiler=boiler-1 --buckets 16
	@echo; echo "The pipeline configs/plant.yaml:"
	@$(STREAMKIT) run configs/plant.yaml
	@$(STREAMKIT) verify configs/plant.yaml
	@$(STREAMKIT) report configs/out/plant.jsonl -o configs/out/plant.html

test: ## Lint, and run the tests
	@$(MAKE) --no-print-directory -j 3 lint kernels test-programs
	$(PYTHON) -m pytest -n $(WORKERS) $(SHARED)

test-quick: kernels ## Run a few cases of each test that needs no server, browser or other process
	$(PYTHON) -m pytest --quick -n 2 $(SHARED)

# Each worker would otherwise compile the same kernels at the same time.
kernels: $(READY)
	$(STREAMKIT) warm

# Both may call apt, so they take turns.
test-programs: test-tools
	@$(MAKE) --no-print-directory kafka-jars

test-lowest: test-programs ## Run the tests on the lowest versions that pyproject.toml allows
	rm -rf .cache/lowest && $(SYSTEM_PYTHON) -m venv .cache/lowest
	sed -nE '/^dependencies/,/^dev =/p' pyproject.toml | grep -oE '"[^"]+>=[^",]+' \
		| sed -E 's/^"//; s/\[.*\]//; s/>=/==/' > .cache/lowest/pins.txt
	.cache/lowest/bin/python -m pip install -q -c .cache/lowest/pins.txt -e '.[dev]'
	.cache/lowest/bin/streamkit warm
	.cache/lowest/bin/python -m pytest -n $(WORKERS) $(SHARED)

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: $(READY) kafka-jars ## Run the benchmarks, or those in AREAS
	$(INSTALL) -e '.[bench]'
	$(PYTHON) -m benchmarks $(AREAS)

constraints: ## Pin the newest versions
	rm -rf .cache/pins && $(SYSTEM_PYTHON) -m venv .cache/pins
	.cache/pins/bin/python -m pip install -q -e '.[dev,bench]'
	{ echo '# The versions that development and the image use. `make constraints` writes this file.'; \
	  .cache/pins/bin/python -m pip freeze --exclude-editable; } > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(SYSTEM_PYTHON) -c 'import sys; sys.exit("streamkit needs Python 3.11 or later; try make SYSTEM_PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(PYTHON) || $(SYSTEM_PYTHON) -m venv .venv
	$(INSTALL) -e .
	@touch $@

# The tests import a small part of these packages, and Python compiles that part then.
$(READY): $(INSTALLED)
	$(INSTALL) --no-compile -e '.[dev]'
	@touch $@

include deploy/kafka/kafka.mk deploy/tools.mk
