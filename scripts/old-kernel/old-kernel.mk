# The library's tests on Debian 12's Linux 6.1, under qemu. Too slow for `make test`.
#
#   KERNEL=6.12            boots Debian 12's other kernel
#   MATRIX=full            runs every setup, not just six, and the slow fault injection
#   SUITES='lib net_ops'   picks test programs
#   ONLY=closing           picks trials by a part of their names
#   MINUTES=60             stops the guest after this long
#   LOG=FILE               keeps the guest's console there, not in target/old-kernel/log

.PHONY: test-old-kernel

test-old-kernel: setup-build
	@scripts/install-tools.sh old-kernel
	@scripts/old-kernel/fetch.sh
	CARGO='$(CARGO)' scripts/old-kernel/run.sh
