# The drop-in's C tests. One binary runs on stock libtevent, which shows that the tests are
# right, then on the drop-in, then on the drop-in under valgrind.
# `make test-dropin-c ONLY=signals` picks tests by their name or their file's.

C_TESTS_DIR := crates/tevring-tevent/tests/c
C_TESTS_OUT := target/c-tests
C_TESTS := $(C_TESTS_OUT)/tevent-tests
C_TESTS_SOURCES := $(sort $(wildcard $(C_TESTS_DIR)/*.c $(C_TESTS_DIR)/harness/*.c))
C_TESTS_OBJECTS := $(C_TESTS_SOURCES:$(C_TESTS_DIR)/%.c=$(C_TESTS_OUT)/%.o)
C_TESTS_ONLY := --only '$(ONLY)'
C_TESTS_ON_DROPIN := $(C_TESTS) dropin target/dropin/libtevent.so.0 $(C_TESTS_ONLY)

# valgrind 3.19 does not know epoll_pwait2.
C_TESTS_VALGRIND := LD_LIBRARY_PATH=target/dropin TEVRING_DISABLE=epoll_pwait2 \
	valgrind --quiet --error-exitcode=99 --exit-on-first-error=yes --leak-check=full \
	--fair-sched=try $(C_TESTS_ON_DROPIN) --valgrind --setup

.PHONY: test-dropin-c test-stock-c

# The second run shows that the stall log and the figures change nothing else.
test-dropin-c: build test-stock-c $(C_TESTS_OUT)/one-stall
	LD_LIBRARY_PATH=target/dropin $(C_TESTS_ON_DROPIN)
	TEVRING_STALL=1min TEVRING_STATS=on TEVRING_STATS_DIR=$(C_TESTS_OUT) \
	    LD_LIBRARY_PATH=target/dropin $(C_TESTS_ON_DROPIN) --setup epoll
	$(C_TESTS_VALGRIND) epoll & epoll=$$!; \
	$(C_TESTS_VALGRIND) poll; poll=$$?; \
	wait $$epoll && exit $$poll

test-stock-c: $(C_TESTS)
	env -u LD_LIBRARY_PATH $(C_TESTS) stock "$$($(CC) -print-file-name=libtevent.so.0)" $(C_TESTS_ONLY)

# Bound at once with versioned imports, as Samba's binaries are.
$(C_TESTS): $(C_TESTS_OBJECTS)
	$(CC) -pthread -Wl,-z,now -o $@ $^ -ltevent -ltalloc

# It runs with privileges, so the loader ignores LD_LIBRARY_PATH.
$(C_TESTS_OUT)/one-stall: $(C_TESTS_DIR)/programs/one_stall.c
	@mkdir -p $(@D)
	$(CC) -Wall -Wextra -Werror -Wl,-rpath,'$(CURDIR)/target/dropin' -o $@ $< -ltevent -ltalloc

$(C_TESTS_OUT)/%.o: $(C_TESTS_DIR)/%.c $(wildcard $(C_TESTS_DIR)/harness/*.h) $(DROPIN_CRATE)/include/tevring.h
	@mkdir -p $(@D)
	@$(CC) -std=gnu11 -g -pthread -fPIC -Wall -Wextra -Werror -Wno-deprecated-declarations -c -o $@ $<
