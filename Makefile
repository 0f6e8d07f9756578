# Each target installs what it needs into $(VENV). ARGS goes to the demo or to pytest.

PYTHON ?= python3
VENV ?= .venv
RUN := $(abspath $(VENV))/bin/python -m
NATIVE := $(wildcard $(addprefix tmva_dnn/backends/cpu/native/*.,pyx pxi pxd h))
SANITIZERS := -fsanitize=address,undefined
SANITIZED := CC=gcc LDFLAGS="$(SANITIZERS)" TMVA_DNN_CFLAGS="-O1 -g1 $(SANITIZERS) -fno-sanitize-recover=all"

# cython-lint starts pycodestyle by name.
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test lint bench sweep sanitize amx-model clean
.PRECIOUS: $(VENV)/%.extra

demo: $(VENV)/all.extra
	$(RUN) tmva_dnn demo $(ARGS)

test: $(VENV)/test.extra
	OPENBLAS_NUM_THREADS=1 $(RUN) pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# mypy reads the annotations of the optional dependencies, which come with the tests' extra.
lint: $(VENV)/test.extra $(VENV)/lint.extra
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(VENV)/bin/cython-lint $(filter-out %.h,$(NATIVE))
	$(RUN) mypy

bench: $(VENV)/bench.extra
	$(RUN) pytest -q bench --ignore bench/test_sweep.py --benchmark-quiet $(ARGS)

sweep: $(VENV)/bench.extra
	$(RUN) pytest -q bench/test_sweep.py --benchmark-quiet $(ARGS)

# Installs a second build into the folder $(1), beside a copy of the tests, with the environment $(2).
define second_build
	rm -rf $(1) && mkdir -p $(1)/source
	cp -r setup.py pyproject.toml README.md tmva_dnn cuda_src $(1)/source
	cp -r tests pyproject.toml $(1)
	$(2) $(RUN) pip install --no-deps --target $(1) $(1)/source
endef

# The contract suite with AddressSanitizer and UBSan. Needs gcc on Linux.
sanitize: $(VENV)/test.extra
	$(call second_build,build/sanitized,$(SANITIZED))
	cd build/sanitized && LD_PRELOAD="$$(gcc -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 \
		TMVA_DNN_REQUIRE=cpu $(RUN) pytest -q --capture=sys tests/contract -k cpu $(ARGS)

# The tests of AMX with its instructions done in software. Needs AVX-512.
amx-model: $(VENV)/test.extra
	$(call second_build,build/amx-model,TMVA_DNN_CFLAGS="-include $(abspath tests/amx_model.h)")
	cd build/amx-model && OPENBLAS_NUM_THREADS=1 TMVA_DNN_REQUIRE=cpu \
		$(RUN) pytest -q tests/test_amx.py tests/test_int8.py tests/contract -k "test_amx or cpu-amx" $(ARGS)

clean:
	rm -rf build dist *.egg-info $(VENV)/built tmva_dnn/backends/cpu/native/*.so

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: setup.py pyproject.toml $(NATIVE) | $(VENV)/bin/pip
	@echo "Compiling the kernels, which takes a few minutes."
	$(RUN) pip install --editable .
	touch $@

# Naming the installed package, and not its folder, adds an extra without compiling again.
$(VENV)/%.extra: $(VENV)/built
	$(RUN) pip install "tmva_dnn[$*]"
	touch $@
