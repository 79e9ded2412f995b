# tevent's other users on the drop-in, in private namespaces. They need root.
# `make test-sssd SETUPS=stock` runs the same checks on the system's libtevent.
DAEMON_TESTS := test-ctdb test-sssd test-winbind test-cluster test-smbd-stall test-sssd-stall

.PHONY: test-daemons $(DAEMON_TESTS) daemons cluster-writer

test-daemons: $(DAEMON_TESTS)

$(DAEMON_TESTS): test-%: build daemons target/samba/refuse-io-uring
	SETUPS='$(SETUPS)' $(DROPIN_CRATE)/tests/daemons/run.sh $*

test-cluster: vfs cluster-writer

test-smbd-stall: target/daemons/slow-disk

target/daemons/slow-disk: $(DROPIN_CRATE)/tests/daemons/slow-disk.c | setup
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Werror -o $@ $<

cluster-writer:
	$(CARGO) build --locked --target-dir target --package tevring-smb-client --example write_blocks

# Unpacks their packages under target/daemons.
daemons: setup
	@scripts/fetch-daemons.sh
