# The drop-in against stock libtevent: make bench-tevent BENCH_TEVENT_ARGS='--pairs 101 one-pipe'
TEVENT_BENCH := target/bench/with-tevent
TEVENT_BENCH_SOURCES := $(wildcard bench/tevent/*.[ch] bench/tevent/workloads/*.[ch])

.PHONY: bench-tevent
bench-tevent: dropin $(TEVENT_BENCH)
	$(PEERS_CARGO) build --locked --release --package peers
	@$(PEERS_DIR)/peers tevent $(BENCH_TEVENT_ARGS)

# Linked to stock, with BIND_NOW as Samba is. The flags are fixed so that figures compare.
$(TEVENT_BENCH): $(TEVENT_BENCH_SOURCES) bench/tevent/bench.mk | setup
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -g -Wall -Wextra -Wno-unused-parameter -D_GNU_SOURCE -pthread \
	    -o $@ $(filter %.c,$^) -Wl,-z,now -ltevent -ltalloc -ldl
