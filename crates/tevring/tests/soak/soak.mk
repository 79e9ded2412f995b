# `make soak SOAK_SECONDS=60 SOAK_SEED=7` changes the length and the mix.
SOAK_SECONDS ?= 600
SOAK_SEED ?= 1

.PHONY: soak

# Connections, cancels, forks, timers and files, with memory and descriptors flat throughout.
soak:
	SOAK_SECONDS='$(SOAK_SECONDS)' SOAK_SEED='$(SOAK_SEED)' \
	    $(CARGO) test --locked --release --package tevring --test soak
