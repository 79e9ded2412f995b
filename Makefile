CARGO ?= cargo

.PHONY: build test setup lint

# The `tevring` command, as target/release/tevring.
build:
	$(CARGO) build --locked --release --package tevring-cli

# Every check. Each behavioural test runs on every back end, hence --quiet.
test: lint
	$(CARGO) test --locked --workspace --no-fail-fast -- --quiet

# The checks that run no test. Unlike clippy, `check` builds without the
# features that dev-dependencies switch on, as a user's build does.
lint: setup
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked --workspace
	RUSTDOCFLAGS="$$RUSTDOCFLAGS -D warnings" $(CARGO) doc --locked --workspace --no-deps
	scripts/check-shell.sh

# Installs the tools that are missing, and nothing otherwise.
setup:
	scripts/install-tools.sh
