IMAGE ?= localhost/trialtap:0.1.0
# `dev` builds faster, and gives larger and slower binaries.
PROFILE ?= release
# Runs only the tests whose names hold this text.
ONLY ?=

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
STATIC := $(TARGET)/static
VENV ?= $(TARGET)/venv
export TEST_PYTHON := $(VENV)/bin/python

.PHONY: run test interop e2e static image

run:
	cargo build --locked
	tests/demo $(TARGET)/debug/trialtap

test:
	cargo test --locked $(ONLY)

interop: $(VENV)/installed
	cargo test --locked --test interop -- --ignored $(ONLY)

e2e: image $(VENV)/installed
	IMAGE=$(IMAGE) tests/e2e/run $(ONLY)

# Only the last link is static, so these share their dependencies with an ordinary build.
static:
	mkdir -p $(STATIC)
	for binary in trialtap trialtap-launch; do \
	  cargo rustc --locked --profile $(PROFILE) --bin $$binary -- \
	    -C target-feature=+crt-static -C relocation-model=static -C strip=symbols && \
	  install $(TARGET)/$(PROFILE:dev=debug)/$$binary $(STATIC)/ || exit; \
	done

image: static
	manifests/image/build $(IMAGE) $(STATIC)

$(VENV)/installed: tests/requirements.txt
	python3 -m venv $(VENV)
	$(TEST_PYTHON) -m pip install --quiet --requirement $<
	touch $@
