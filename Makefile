CARGO ?= cargo
CFLAGS ?= -O2

BUILD_DIR := target
RELEASE_BUILD := $(CARGO) build --locked --release --target-dir $(BUILD_DIR)
DROPIN_CRATE := crates/tevring-tevent
DROPIN_DIR := $(BUILD_DIR)/dropin
DROPIN := $(DROPIN_DIR)/libtevent.so.0
DROPIN_ARCHIVE := $(BUILD_DIR)/release/libtevring_tevent.a
VERSION_SCRIPT := target/libtevent.map

.PHONY: build command dropin test test-rust test-examples test-symbols test-dropin-c test-samba
.PHONY: compare-smb2 bench bench-tevent lint setup setup-build samba top-picture FORCE

build: command dropin

# The `tevring` command, as target/release/tevring. It needs no C library.
command:
	$(RELEASE_BUILD) --package tevring-cli

# The drop-in libtevent.so.0.
dropin: $(DROPIN)

# Cargo leaves an up-to-date archive untouched, so the link runs only after a change.
$(DROPIN_ARCHIVE): FORCE | setup-build
	$(RELEASE_BUILD) --package tevring-tevent

$(VERSION_SCRIPT): $(addprefix $(DROPIN_CRATE)/abi/,version-script.awk symbols.tsv nodes.txt)
	@mkdir -p $(@D)
	awk -f $^ >$@.$$$$ && mv $@.$$$$ $@

# rustc cannot give symbols versions, so the C compiler links a static library.
# nodelete: signal and fork handlers point into the library, so dlclose must keep it.
# The rename spares running programs a half-written file.
$(DROPIN): $(DROPIN_ARCHIVE) $(DROPIN_CRATE)/c/log.c $(VERSION_SCRIPT) Makefile
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -Wall -Wextra -fPIC -shared -o $@.$$$$ $(DROPIN_CRATE)/c/log.c \
	    -Wl,--whole-archive $(DROPIN_ARCHIVE) -Wl,--no-whole-archive \
	    -Wl,-soname,$(@F) -Wl,--version-script=$(VERSION_SCRIPT) \
	    -Wl,--no-undefined,--no-undefined-version -Wl,--gc-sections,-Bsymbolic-functions \
	    -Wl,-z,nodelete,-z,relro,-z,now,-z,noexecstack $(LDFLAGS) \
	    -Wl,--as-needed -ltalloc -lpthread -ldl -lm && mv $@.$$$$ $@

# Every check.
test: lint test-rust test-examples test-symbols test-dropin-c test-samba test-daemons

# Each behavioural test runs on every back end, hence --quiet.
test-rust: setup
	$(CARGO) test --locked --workspace --all-features --no-fail-fast -- --quiet

# `make test-examples ONLY=http` picks checks by a pattern.
test-examples: setup target/samba/refuse-io-uring
	$(CARGO) build --locked --target-dir target --workspace --all-features --bins --examples
	ONLY='$(ONLY)' crates/tevring/tests/examples/run.sh

test-symbols: setup dropin
	$(DROPIN_CRATE)/tests/symbols.sh $(DROPIN)

# `make test-samba SETUPS=stock` runs the same checks on the system's libtevent.
test-samba: build samba target/samba/refuse-io-uring
	$(DROPIN_CRATE)/tests/samba/run.sh $(SETUPS)

# Every smb2 suite, on stock and on the drop-in. It takes up to 12 minutes.
compare-smb2: build samba
	$(DROPIN_CRATE)/tests/samba/compare-smb2.sh $(SUITES)

target/samba/refuse-io-uring: $(DROPIN_CRATE)/tests/samba/refuse-io-uring.c | setup
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Werror -o $@ $<

# Every benchmark, about twenty minutes of them. It rewrites the figures of docs/performance.md
# and the README.
bench: bench-page

# docs/charts/top.svg, from the real screen of `tevring top` on a private smbd.
top-picture: build samba
	$(CARGO) build --locked --target-dir target --package tevring-cli --example screenshot
	scripts/top-picture.sh target/release/tevring target/debug/examples/screenshot

test-dropin-c bench-tevent: | setup

# The checks that run no test. Unlike clippy, `check` builds without the
# features that dev-dependencies switch on, as a user's build does.
lint: setup
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-features --all-targets -- -D warnings
	$(CARGO) check --locked --workspace
	RUSTDOCFLAGS="$$RUSTDOCFLAGS -D warnings" $(CARGO) doc --locked --workspace --all-features --no-deps
	scripts/check-shell.sh

# These install the tools that are missing, and nothing otherwise.
setup-build:
	@scripts/install-tools.sh build

setup: setup-build
	@scripts/install-tools.sh test

# Unpacks Samba under target/samba, unless it is installed.
samba: setup
	@scripts/fetch-samba.sh

include $(DROPIN_CRATE)/native.mk
include $(DROPIN_CRATE)/tests/c/tests.mk
include crates/tevring-vfs/vfs.mk
include bench/tevent/bench.mk
include bench/peers/bench.mk
include $(DROPIN_CRATE)/tests/daemons/daemons.mk
include crates/tevring/tests/soak/soak.mk
include crates/tevring/tests/differential/differential.mk
include packaging/install.mk
include scripts/compatibility/compatibility.mk
include scripts/old-kernel/old-kernel.mk
