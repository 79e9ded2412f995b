# `make test-compatibility ONLY=symbol` picks checks by a part of their names.

.PHONY: test-compatibility

test: test-compatibility

test-compatibility: setup dropin
	@scripts/install-tools.sh compatibility
	CARGO='$(CARGO)' CC='$(CC)' ONLY='$(ONLY)' scripts/compatibility/check.sh $(DROPIN)
