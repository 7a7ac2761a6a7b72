# Every target installs what it is missing, and says so first. See `make help`.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := build

BUILD_PACKAGES := build-essential llvm-22-dev libpolly-22-dev lld-22 libzstd-dev zlib1g-dev
DEMO_PACKAGES := curl ca-certificates
TEST_PACKAGES := graphviz python3-venv ocl-icd-libopencl1 pocl-opencl-icd oclgrind
TARGET_PACKAGES := qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross $(if $(shell command -v node),,nodejs)
WEB_PACKAGES := chromium $(if $(shell command -v npm),,npm)
FURTHER_PACKAGES := gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm gcc-mingw-w64-x86-64-win32 wine wine64
LLVM19_PACKAGES := llvm-19-dev libpolly-19-dev lld-19
NPM_PACKAGES := onnxruntime-web@1.31.1 typescript@7.1.2
CARGO_FUZZ := cargo-fuzz@0.13.2
SILERO := silero-vad==6.3
INSTALL_TEST_PACKAGES := debootstrap git iproute2
PYTHON_PACKAGES := tests/requirements.txt
ONNXRUNTIME := onnxruntime==1.32.0
OPENVINO := openvino==2026.5.1
EXPORTERS := onnxscript==0.7.2 torch==2.16.0 transformers==5.27.1
WHEEL_USERS := ray==2.61.0 scikit-learn==1.9.1 skl2onnx==1.20.0
WHEEL_TOOLS := auditwheel==6.8.2 maturin==1.17.3 patchelf==0.19.3.0

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
VENV := target/venv
NODE_TESTS := target/node-tests
DEMO := target/demo
WEB := target/web
VAD := target/silero
FUZZ := target/fuzz
FUZZ_TARGETS := official onnx_std onnx tvm
FUZZ_SECONDS := 900
FIRST := 0
GRAPHS := 50000
DEVICE_GRAPHS := 2000
CPUS := x86-64-v2 x86-64-v3 native,x86-64-v4,znver3
PYTEST := $(VENV)/bin/pytest --quiet -o cache_dir=$(CURDIR)/target/pytest
DEMO_MODEL := https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx
LANGUAGE_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT := Explain how a kiln turns clay into pottery.
PYTHON_FILES = $(shell find codegen compiler docs grammar passes tests -name '*.py' -o -name '*.pyi')
TYPED_FILES = $(shell find $(PYTHON_FILES) -not -name 'test_*' -not -name conftest.py)
PACKAGE := compiler/python
# A folder for PYTHONPATH, with links to the package's sources and to its parts in target/debug.
LINKED := target/python
WHEELS := target/wheels
BARE_SYSTEM := target/bare-system
PROFILE := release
BUILT = target/$(patsubst dev,debug,$(PROFILE))
LINKER := ld.lld-22

# $(call install,PACKAGES) installs the Debian packages that are missing.
install = @missing=$$(for package in $(1); do \
		[[ $$(dpkg-query -Wf='$${db:Status-Status}' $$package 2>/dev/null) == installed ]] || echo $$package; \
	done); \
	if [[ -n $$missing ]]; then \
		echo "Installing with $(strip $(SUDO) apt-get):" $$missing; \
		$(SUDO) apt-get update -qq; \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$missing; \
	fi

.PHONY: build demo test test-python lint bench compare sweep scale bless help build-packages demo-packages test-packages
.PHONY: test-targets test-llvm19 compare-web target-packages web-packages

build: build-packages ## Build target/release/kiln
	cargo build --release --locked -p kiln

.PHONY: wheel test-install

# With the same features in both builds, no crate is compiled twice. The extension uses nothing of LLVM all the same.
wheel: build-packages $(VENV)/wheel-tools ## Build the Python wheel, with LLVM and the linker inside, in target/wheels
	cargo build --profile $(PROFILE) --locked -p kiln -p kiln-python
	rm -rf $(WHEELS) $(PACKAGE)/kiln/bin $(PACKAGE)/notices
	install -D --strip -t $(PACKAGE)/kiln/bin $(BUILT)/kiln $(BUILT)/kiln-bench $$(command -v $(LINKER))
	$(VENV)/bin/python $(PACKAGE)/tools/notices.py $(PACKAGE)/notices $$(command -v $(LINKER)) $(BUILT)/kiln
	$(VENV)/bin/maturin build --profile $(PROFILE) --locked --features kiln/default -m $(PACKAGE)/Cargo.toml -o $(WHEELS)/draft
	PATH=$(CURDIR)/$(VENV)/bin:$$PATH auditwheel repair --wheel-dir $(WHEELS) $(WHEELS)/draft/*.whl
	rm -r $(WHEELS)/draft $(PACKAGE)/kiln/bin $(PACKAGE)/notices

demo: build $(DEMO)/minilm.onnx ## Compile MiniLM and run it from C
	target/release/kiln compile $(DEMO)/minilm.onnx -o $(DEMO)/libminilm.so
	$(CC) -O2 -Wall docs/demo.c -I$(DEMO) -L$(DEMO) -lminilm -lm -Wl,-rpath,'$$ORIGIN' -o $(DEMO)/demo
	@$(DEMO)/demo

.PHONY: generate

generate: export QUESTION = $(value PROMPT)
generate: build $(DEMO)/decoder.onnx ## Compile SmolLM2 and answer PROMPT='TEXT'; OPTIONS=--check compares with transformers
	target/release/kiln compile $(DEMO)/decoder.onnx -o $(DEMO)/libdecoder.so --state 'past_key_values.*=present.*'
	@$(VENV)/bin/python -B docs/generate/answer.py $(OPTIONS) -- $(LANGUAGE_MODEL) $(DEMO)/libdecoder.so "$$QUESTION"

test: target-packages $(NODE_TESTS)/complete test-python ## Run the tests
	cargo test --workspace --locked --no-fail-fast
	cargo test --workspace --locked --test onnx -- --ignored

# The build is that of `cargo test --workspace` and no other, so that nothing is compiled twice.
test-python: build-packages $(VENV)/complete ## Run the tests of the Python package
	cargo build --workspace --locked --lib --bins --tests
	rm -rf $(LINKED)
	mkdir -p $(LINKED)/kiln/bin
	ln -sr $(PACKAGE)/kiln/*.py* $(LINKED)/kiln
	ln -sr target/debug/libkiln_python.so $(LINKED)/kiln/_native.abi3.so
	ln -sr target/debug/kiln $(LINKED)/kiln/bin
	PYTHONPATH=$(LINKED) $(PYTEST) $(PACKAGE)/tests

test-targets: export PATH := $(CURDIR)/$(WEB)/node_modules/.bin:$(PATH)
test-targets: export KILN_AARCH64_ROOT := /usr/aarch64-linux-gnu
test-targets: export KILN_SILERO := $(CURDIR)/$(VAD)/silero_vad/data/silero_vad.onnx
test-targets: export KILN_MODELS := $(abspath $(MODELS))
test-targets: $(WEB)/complete $(VAD)/complete ## Run the slow tests of other platforms, also on MODELS='FOLDER...'
	$(call install,$(FURTHER_PACKAGES))
	cargo test --workspace --locked --test llvm
	KILN_TEST_ON=neon,dot,wasm cargo test --workspace --locked --test targets -- --include-ignored
	KILN_TEST_ON=neon,dot,wasm,cortex-m cargo test --workspace --locked --test traps

test-llvm19: build-packages ## Test the back end and the command line with LLVM 19
	$(call install,$(LLVM19_PACKAGES))
	cargo test --locked -p kiln -p kiln-llvm --no-default-features --features llvm19

test-install: wheel $(VENV)/wheel-users $(BARE_SYSTEM)/complete ## Install kiln in each way, outside the checkout, and use it
	CARGO_TARGET_DIR=$(CURDIR)/target ORT_DISABLE_TELEMETRY=1 $(PYTEST) tests/install

.PHONY: differential test-huge

differential: export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
differential: $(VENV)/peers ## Compare GRAPHS random graphs from the seed FIRST on CPUS, OpenCL and ONNX Runtime
	cargo build --release --locked -p kiln -p kiln-differential
	target/release/kiln-differential --first $(FIRST) --count $(GRAPHS) $(CPUS) onnxruntime
	target/release/kiln-differential --first $(FIRST) --count $(DEVICE_GRAPHS) opencl,gpu

test-huge: build-packages ## Test tensors of more than 2^31 elements, in 5 GB of memory
	cargo test --workspace --locked --test huge -- --ignored --test-threads=1

.PHONY: fuzz

# The readers are safe Rust, so checks of overflow and bounds serve in place of a sanitizer, on the stable toolchain.
fuzz: export PATH := $(CURDIR)/$(FUZZ)/bin:$(PATH)
fuzz: $(FUZZ)/complete ## Fuzz each reader in FUZZ_TARGETS for FUZZ_SECONDS
	cp Cargo.lock tests/fuzz
	for target in $(FUZZ_TARGETS); do \
		cargo fuzz run --fuzz-dir tests/fuzz --target-dir $(FUZZ) --sanitizer none --codegen-units 16 \
			$$target $(FUZZ)/corpus/$$target -- -dict=$(FUZZ)/corpus/$$target.dict \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=1500; \
	done

lint: build-packages $(VENV)/complete ## Check formatting, lints and the build without LLVM
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy -p kiln --no-default-features --locked -- -D warnings
	$(VENV)/bin/ruff format --check $(PYTHON_FILES)
	$(VENV)/bin/ruff check $(PYTHON_FILES)
	$(VENV)/bin/mypy --config-file .mypy.ini $(TYPED_FILES)

bench: build-packages ## Run the criterion benchmarks, then sweep and compare
	cargo bench --locked -p kiln-tests --bench compiler --bench kernels
	$(MAKE) sweep
	$(MAKE) compare

compare: build $(VENV)/peers ## Time MODELS='FOLDER...', or else five generated networks, beside ONNX Runtime and OpenVINO
	$(VENV)/bin/python tests/compare/compare.py $(MODELS)

compare-web: build $(VENV)/complete $(WEB)/complete ## Time MODELS='FOLDER...' as WebAssembly beside onnxruntime-web
	$(VENV)/bin/python tests/compare/web.py $(MODELS)

sweep: build $(VENV)/peers ## Time single operators, all or those that match OPERATORS=REGEX, beside ONNX Runtime
	$(VENV)/bin/python tests/compare/sweep.py '$(value OPERATORS)'

scale: build $(VENV)/complete ## Time kiln opt and kiln compile on large graphs: all, or the names and .onnx files in GRAPHS
	$(VENV)/bin/python tests/compare/scale.py target/release/kiln $(GRAPHS)

bless: build-packages $(NODE_TESTS)/complete ## Rewrite the snapshots of passes, the expected refusals and docs/operators.md
	INSTA_UPDATE=always KILN_BLESS=1 cargo test --workspace --locked --test passes --test onnx -- --include-ignored

help: ## Show this list
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST)

build-packages:
	$(call install,$(BUILD_PACKAGES))

demo-packages: | build-packages
	$(call install,$(DEMO_PACKAGES))

test-packages: | build-packages
	$(call install,$(TEST_PACKAGES))

target-packages: | test-packages
	$(call install,$(TARGET_PACKAGES))

web-packages: | target-packages
	$(call install,$(WEB_PACKAGES))

$(WEB)/complete: | web-packages
	@echo "Installing into $(WEB): $(NPM_PACKAGES)"
	npm install --silent --prefix $(WEB) $(NPM_PACKAGES)
	@touch $@

$(FUZZ)/complete: tests/fuzz/seeds.py $(NODE_TESTS)/complete | build
	@echo "Installing into $(FUZZ): $(CARGO_FUZZ)"
	cargo install --locked --debug --root $(FUZZ) $(CARGO_FUZZ)
	$(VENV)/bin/python $< target/release/kiln $(NODE_TESTS) $(FUZZ)/corpus
	@touch $@

$(VAD)/complete: | $(VENV)/complete
	@echo "Installing into $(VAD): $(SILERO)"
	$(VENV)/bin/pip install --quiet --no-deps --upgrade --target $(VAD) $(SILERO)
	@touch $@

$(BARE_SYSTEM)/complete: | test-packages
	$(call install,$(INSTALL_TEST_PACKAGES))
	@echo "Installing Debian with Python and no toolchain into $(BARE_SYSTEM), with $(strip $(SUDO) debootstrap)"
	$(SUDO) debootstrap --variant=minbase --include=python3 bookworm $(BARE_SYSTEM) >/dev/null
	@$(SUDO) touch $@

$(DEMO)/minilm.onnx: | demo-packages
	@echo "Downloading $(DEMO_MODEL) (90 MB)"
	curl --fail --location --retry 3 --progress-bar --create-dirs --output $@ $(DEMO_MODEL)

$(VENV)/complete: $(PYTHON_PACKAGES) | test-packages
	@echo "Installing into $(VENV):" $$(cat $<)
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

$(DEMO)/decoder.onnx: docs/generate/export.py $(VENV)/exporters
	@echo "Downloading $(LANGUAGE_MODEL) (270 MB) and exporting it"
	mkdir -p $(DEMO)
	$(VENV)/bin/python $< $(LANGUAGE_MODEL) $@

$(VENV)/exporters: $(VENV)/complete
	@echo "Installing into $(VENV): $(EXPORTERS)"
	$(VENV)/bin/pip install --quiet $(EXPORTERS)
	@touch $@

$(VENV)/wheel-tools: $(VENV)/complete
	@echo "Installing into $(VENV): $(WHEEL_TOOLS)"
	$(VENV)/bin/pip install --quiet $(WHEEL_TOOLS)
	@touch $@

$(VENV)/wheel-users: $(VENV)/complete
	@echo "Installing into $(VENV): $(ONNXRUNTIME) $(WHEEL_USERS)"
	$(VENV)/bin/pip install --quiet $(ONNXRUNTIME) $(WHEEL_USERS)
	@touch $@

# Without its dependencies, OpenVINO comes without its telemetry.
$(VENV)/peers: $(VENV)/complete
	@echo "Installing into $(VENV): $(ONNXRUNTIME) $(OPENVINO)"
	$(VENV)/bin/pip install --quiet $(ONNXRUNTIME)
	$(VENV)/bin/pip install --quiet --no-deps $(OPENVINO)
	@touch $@

$(NODE_TESTS)/complete: tests/onnx/generate.py $(VENV)/complete
	rm -rf $(NODE_TESTS)
	$(VENV)/bin/python $< $(NODE_TESTS)
	@touch $@
