# The async echo example against `tevring echo`: make bench-echo PAIRS=201
ECHO_BENCH := target/bench/echo-bench
ECHO_BENCH_SOURCES := $(wildcard bench/echo/*.[ch] bench/tevent/host.[ch])

.PHONY: bench-echo
bench-echo: command $(ECHO_BENCH)
	$(RELEASE_BUILD) --package tevring --example async_echo
	@$(ECHO_BENCH) target/release/tevring target/release/examples/async_echo $(PAIRS)

$(ECHO_BENCH): $(ECHO_BENCH_SOURCES) bench/echo/bench.mk | setup-build
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -g -Wall -Wextra -D_GNU_SOURCE -Ibench/tevent -o $@ $(filter %.c,$^)
