ENVOY_VERSION := 1.40.2
OLD_ENVOY_VERSION := 1.36.4
envoy_at = $(CURDIR)/.tools/envoy-$(1)/envoy/_bin/envoy

# ENVOY=PATH uses an Envoy of your own. EXAMPLE names a file in envoy/.
ENVOY ?= $(call envoy_at,$(ENVOY_VERSION))
EXAMPLE ?= envoy
SOAK_SECONDS ?= 900
FUZZ_SECONDS ?= 60

FIRST_RELEASE := 784aca6
FIRST_MODULE := .tools/first-release/dripgate.wasm
TARGET := $(or $(CARGO_TARGET_DIR),target)
WASM := --locked --crate-type cdylib --target wasm32-wasip1 --profile wasm
# Some tests hold thousands of connections.
MANY_FILES := ulimit -n "$$(ulimit -Hn)" 2>/dev/null;
# Every test target builds the same packages, so that they share one build.
TEST := cargo test --locked --workspace --exclude dripgate-bench --exclude dripgate-empty
BENCH := $(MANY_FILES) cargo run --locked --quiet --release --package dripgate-bench --

export ENVOY ISTIO ENVOY_GATEWAY LIMITADOR RATELIMIT SOAK_SECONDS
# The CLI carries the very bytes that are tested and shipped.
export DRIPGATE_MODULE := $(CURDIR)/dist/dripgate.wasm

.PHONY: run run-fleet module first-release build dist envoy examples test test-integrations test-platforms test-valkey lint bench soak fuzz

run: module envoy
	@tools/run '$(ENVOY)' envoy/$(EXAMPLE).yaml 1

run-fleet: module envoy
	@tools/need redis-server
	@tools/run '$(ENVOY)' envoy/fleet.yaml 3

module:
	@tools/need wasm
	@mkdir -p dist
	cargo rustc --package dripgate --lib $(WASM)
	cargo run --locked --quiet --package dripgate-trim -- $(TARGET)/wasm32-wasip1/wasm/dripgate.wasm dist/dripgate.wasm

# The module of the first release, with which the tests and the benchmarks compare this one.
first-release: $(FIRST_MODULE)

$(FIRST_MODULE):
	rm -rf $(TARGET)/first-release && mkdir -p $(TARGET)/first-release $(@D)
	git archive --output $(TARGET)/first-release/source.tar $(FIRST_RELEASE)
	cd $(TARGET)/first-release && tar -xf source.tar && env -u CARGO_TARGET_DIR $(MAKE) module
	cp $(TARGET)/first-release/dist/dripgate.wasm $@

build: module
	cargo build --locked --release --package dripgate-cli
	install $(TARGET)/release/dripgate dist/dripgate

dist: build
	tools/package

envoy:
	@$(if $(filter file,$(origin ENVOY)),tools/need envoy-$(ENVOY_VERSION))

# Writes the files in envoy/ from the templates in crates/setup.
examples:
	cargo run --locked --quiet --package dripgate-setup

test: dist envoy first-release
	@tools/need envoy-$(OLD_ENVOY_VERSION) redis-server nginx curl openssl
	$(MANY_FILES) $(TEST) --lib --test limiter --test fleet --test envoy --test pressure --test shipping --test stores --test simulation
	$(MANY_FILES) ENVOY='$(call envoy_at,$(OLD_ENVOY_VERSION))' \
	  $(TEST) --test envoy --test pressure -- --skip at_full_size

test-integrations: dist envoy
	@tools/need redis-server chromium prometheus docker-registry skopeo llm-sdks
	$(TEST) --test integrations

# ISTIO and ENVOY_GATEWAY name checkouts with the programs built into bin/. Without one, its tests are skipped.
test-platforms: dist envoy
	@$(if $(ISTIO)$(ENVOY_GATEWAY),tools/need kubernetes bwrap ip openssl redis-server prometheus docker-registry skopeo)
	$(TEST) --test platforms

# Valkey comes from conda-forge, so this needs micromamba.
test-valkey: module envoy
	@tools/need valkey-server openssl
	$(MANY_FILES) REDIS_SERVER='$(CURDIR)/.tools/valkey-server/bin/valkey-server' \
	  $(TEST) --test envoy --test pressure --test stores -- fleet store redis recovery

lint: module
	@tools/need shellcheck luacheck lua-language-server python-linters llm-sdks
	cargo fmt --all --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package dripgate --package dripgate-empty --target wasm32-wasip1 -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) -- -D warnings
	shellcheck .ci/run tools/need tools/run tools/package
	.tools/python-linters/bin/ruff check --no-cache tests
	PYTHONPATH=.tools/python-linters:.tools/llm-sdks python3 -m mypy --cache-dir $(TARGET)/mypy tests/integrations/sdk_client.py
	luacheck --quiet crates/redis/lua
	.tools/lua-language-server/bin/lua-language-server --check crates/redis/lua --configpath '$(CURDIR)/.luarc.json' --logpath $(TARGET)/lua

# ONLY='local fleet' picks parts. LIMITADOR=PATH and RATELIMIT=PATH add the peers.
bench: build envoy first-release
	@tools/need redis-server nginx time valgrind
	cargo rustc --package dripgate-empty $(WASM)
	cp $(TARGET)/wasm32-wasip1/wasm/dripgate_empty.wasm dist/empty.wasm
	@$(BENCH) $(ONLY)

soak: module envoy
	@tools/need redis-server
	@$(BENCH) soak

# Without a sanitizer, so that stable Rust will do; the parsers are safe code.
fuzz:
	@tools/need cargo-fuzz
	for target in $$(.tools/cargo-fuzz/bin/cargo-fuzz list); do \
	  mkdir -p fuzz/corpus/$$target; \
	  .tools/cargo-fuzz/bin/cargo-fuzz run --sanitizer none --debug-assertions $$target fuzz/corpus/$$target fuzz/seeds/$$target -- \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=5 -verbosity=0 -print_final_stats=1 || exit; \
	done
