PYTHON ?= python3
NODE_PYTHON ?= 3.12
BIN := .venv/bin
READY := .venv/.ready
# Compiling every library at install takes minutes, so each module is compiled when first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup study test test-quick test-long test-install test-oldest lint docs bench gpu-kit

setup: $(READY)

# The tests compare with steering-vectors, which asks for an older transformers than it needs.
$(READY): pyproject.toml tested-versions.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint tested-versions.txt --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps steering-vectors==0.12.2
	touch $@

study: $(READY)
	$(BIN)/bailscope study $(ARGS)

# The tests' models are too small to gain from threads, so two processes take one each.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick:
	$(MAKE) test ARGS='-m "not slow and not long" $(ARGS)'

test-long:
	$(MAKE) test ARGS='-m long $(ARGS)'

test-install: $(READY)
	INSTALL_FROM_NOTHING=1 $(BIN)/pytest tests/test_install.py

# The quick tests, on the oldest version of each library that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -n '/^dependencies/,/^all = /p' pyproject.toml | grep -oE '[a-z-]+>=[0-9.]+' | sed 's/>=/==/' > build/oldest.txt
	build/oldest/bin/pip install --quiet --no-compile --constraint build/oldest.txt --editable ".[dev]"
	build/oldest/bin/pip install --quiet --no-deps steering-vectors==0.12.2
	$(MAKE) test-quick BIN=build/oldest/bin READY=

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(READY)
	$(BIN)/mkdocs build

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(BIN)/python benchmarks/analyze.py
	$(BIN)/python benchmarks/scale.py

gpu-kit: $(READY)
	$(BIN)/python benchmarks/gpu_kit/build.py --python $(NODE_PYTHON) $(ARGS)
