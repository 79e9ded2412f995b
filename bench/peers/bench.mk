# tevring beside its peers. `make bench ONLY='echo timers'` reruns some sections of the page, and
# `make bench BENCH_ARGS='--quick --docs DIR'` tries everything briefly on a copy of docs/.
PEERS_DIR := target/peers/release
PEERS_CARGO := cd bench/peers && CARGO_TARGET_DIR=$(abspath target/peers) $(CARGO)
PEERS_C := bench/peers/contenders/c
PEERS_C_LIBRARIES := libuv libev libevent
# libev's own macros break the aliasing rules.
PEERS_CFLAGS := -std=gnu2x -O2 -g -Wall -Wextra -Werror -fno-strict-aliasing

.PHONY: bench-page unmonitored peers peers-rust http-example lint-peers test-peers

bench-page: peers $(if $(filter tevent,$(or $(ONLY),tevent)),dropin $(TEVENT_BENCH)) \
    $(if $(filter smbd,$(or $(ONLY),smbd)),dropin vfs samba) \
    $(if $(filter monitoring,$(or $(ONLY),monitoring)),dropin $(TEVENT_BENCH) samba unmonitored)
	@scripts/install-tools.sh bench
	$(PEERS_DIR)/peers page $(BENCH_ARGS) $(ONLY)

# The harness and every contender.
peers: command http-example peers-rust $(PEERS_C_LIBRARIES:%=$(PEERS_DIR)/with-%) target/samba/refuse-io-uring

# The drop-in and our contender with the monitor compiled out, to show what it costs while it is off.
UNMONITORED := target/unmonitored
unmonitored: export RUSTFLAGS += --cfg tevring_unmonitored
unmonitored:
	$(MAKE) dropin BUILD_DIR=$(UNMONITORED)
	cd bench/peers && $(CARGO) build --locked --release --target-dir $(abspath $(UNMONITORED)) --package with-tevring

http-example:
	$(RELEASE_BUILD) --package tevring --features futures-io,hyper --example http_files

peers-rust:
	$(PEERS_CARGO) build --locked --release --workspace

$(PEERS_DIR)/libc_bridge.a: peers-rust ;

$(PEERS_DIR)/with-lib%: $(PEERS_C)/lib%.c $(PEERS_C)/bridge.h $(PEERS_DIR)/libc_bridge.a | setup
	$(CC) $(PEERS_CFLAGS) -o $@ $< $(PEERS_DIR)/libc_bridge.a -Wl,--gc-sections -l$* -lpthread -ldl -lm

lint: lint-peers
lint-peers: setup
	$(PEERS_CARGO) fmt --check
	$(PEERS_CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CC) $(PEERS_CFLAGS) -fsyntax-only $(PEERS_C_LIBRARIES:%=$(PEERS_C)/%.c)

test: test-peers
test-peers: setup
	$(PEERS_CARGO) test --locked --package peers --package kit -- --quiet
