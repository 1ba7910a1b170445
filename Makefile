IMAGE ?= localhost/trialtap:0.1.0
# `dev` builds faster, and gives larger and slower programs.
PROFILE ?= release
# Runs only the tests whose names hold this text.
ONLY ?=

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
VENV ?= $(TARGET)/venv
PAGE := src/cli/compare/page
export IMAGE
export PROGRAMS := $(TARGET)/static
export TEST_PYTHON := $(VENV)/bin/python

.PHONY: run test golden lint interop e2e chaos bench static image

run:
	cargo build --locked
	tests/demo $(TARGET)/debug/trialtap

test:
	cargo test --locked $(ONLY)

# Writes every golden file and generated page again. Read the diff before you commit it.
golden:
	UPDATE_GOLDEN=1 cargo test --locked --test admission --test project

lint: $(VENV)/installed
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	cargo deny --locked check bans licenses sources
	git grep -lE '^#!(/bin/|/usr/bin/env )(ba)?sh' -- ':!*.rs' | xargs shellcheck
	biome ci --error-on-warnings $(PAGE)
	tsc --noEmit --strict --allowJs --checkJs --target es2023 --moduleDetection force $(PAGE)/*.js
	$(VENV)/bin/ruff check tests tests/bench/make-log
	$(VENV)/bin/ruff format --check tests tests/bench/make-log
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy tests/bench tests/bench/make-log

interop: $(VENV)/installed
	cargo test --locked --test interop -- --ignored $(ONLY)

e2e: image $(VENV)/installed
	tests/e2e/run $(ONLY)

chaos: image $(VENV)/installed
	SUITE=chaos E2E_THREADS=1 tests/e2e/run --nocapture $(ONLY)

bench: image $(VENV)/installed
	python3 tests/bench/main.py admission reading runtime results destinations
	tests/e2e/run -- python3 tests/bench/main.py cluster

# Only the last link is static, so these share their dependencies with an ordinary build.
STATIC = -C target-feature=+crt-static -C relocation-model=static -C strip=symbols
# lld would leave 1 MB of the other program's unwinding tables in the launcher.
SMALL = -C link-arg=-fuse-ld=bfd

static:
	cargo rustc --locked --profile $(PROFILE) --bin trialtap -- $(STATIC)
	cargo rustc --locked --profile $(PROFILE) --bin trialtap-launch -- $(STATIC) $(SMALL)
	install -D -t $(PROGRAMS) $(addprefix $(TARGET)/$(PROFILE:dev=debug)/,trialtap trialtap-launch)

image: static
	manifests/image/build $(IMAGE) $(PROGRAMS)

$(VENV)/installed: tests/requirements.txt
	python3 -m venv $(VENV)
	$(TEST_PYTHON) -m pip install --quiet --requirement $<
	touch $@
