# `make differential DIFFERENTIAL_SECONDS=60` changes the length.
DIFFERENTIAL_SECONDS ?= 600

.PHONY: differential

# Random programs from fresh seeds, on tevring and on plain system calls.
differential:
	DIFFERENTIAL_SECONDS='$(DIFFERENTIAL_SECONDS)' \
	    $(CARGO) test --locked --all-features --package tevring --test differential -- --quiet
