PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard native/*.c native/*.h)
C_FILES := $(NATIVE) $(wildcard native/deploy/* native/sanitize/*.c)
FORMATTED := $(C_FILES) $(wildcard examples/*.cpp native/cuda/*.cuh tests/cuda/simulator/*.c*)
CLANG_FORMAT := $(BIN)/clang-format --style=file:tools/code-format/clang-format.yaml
PYTHON_HEADERS = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")

.PHONY: demo test lint format docs bench zoo gpu-check test-simulated stress sanitize check-install clean

demo: $(VENV)/has-examples
	$(BIN)/python examples/mnist.py

test: $(VENV)/has-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8

test-simulated: $(VENV)/has-dev
	$(BIN)/python -m pytest -n auto --simulate-gpu -m gpu

# One test at a time, since they measure memory and time. The largest needs 7 GB.
stress: $(VENV)/has-dev
	$(BIN)/python -m pytest tests/stress
	SINGA_LIKE_TEST_EFFORT=25 $(BIN)/python -m pytest tests/test_random_programs.py -m "not gpu"

# Builds an exported library and a driver of many threads with each set of sanitizers.
sanitize: $(VENV)/has-dev
	set -e; for kinds in thread address,undefined; do \
		checked="$(CC) -g -fsanitize=$$kinds -fno-sanitize-recover=all"; \
		CC="$$checked" $(BIN)/python native/sanitize/export.py build/sanitize; \
		$$checked -pthread native/sanitize/driver.c -Ibuild/sanitize -Lbuild/sanitize -lmodel \
			-o build/sanitize/driver; \
		LD_LIBRARY_PATH=build/sanitize build/sanitize/driver build/sanitize/model.weights; \
	done

# Installs nothing, so that it runs offline: in the virtual environment, or else with $(PYTHON).
gpu-check: CHECKER = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	test -n "$(wildcard singa_like/backends/cpu/*.so)" || $(CHECKER) setup.py -q build_ext --inplace
	$(CHECKER) -m benchmarks.gpu_check

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --config-file tools/linting/mypy.ini
	$(BIN)/lint-imports --no-logo tools/linting/imports.ini
	$(CC) -std=gnu11 -fsyntax-only -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror \
		-isystem $(PYTHON_HEADERS) -Inative/deploy $(filter %.c,$(C_FILES))
	$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)
	$(BIN)/python tools/linting/licences.py

format: $(VENV)/has-dev
	$(BIN)/ruff check --select I --fix --quiet
	$(BIN)/ruff format
	$(CLANG_FORMAT) -i $(FORMATTED)

# Fails on a broken link. The tests run the code samples.
docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict --config-file tools/docs/mkdocs.yaml

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

zoo: $(VENV)/has-zoo
	$(BIN)/python -m tests.zoo $(ARGS)

check-install: $(VENV)/has-dev
	tools/check-install.sh $(BIN)/python

clean:
	rm -rf $(VENV) build dist *.egg-info singa_like/backends/cpu/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs the checkout with one of its extras, again whenever the C runtime changes.
.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
