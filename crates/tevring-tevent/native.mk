# What a user of tevring.h needs beside the library, and the example that is built with it.

SEND_FILE := target/c-examples/send_file
TEVRING_PKG_CONFIG := PKG_CONFIG_PATH=$(DROPIN_DIR) pkg-config

.PHONY: test-c-example

dropin: $(DROPIN_DIR)/tevring.pc $(DROPIN_DIR)/include/tevring.h

# The paths follow the file, so its folder can be copied anywhere. They may be relative, hence
# no rpath. `make install` sets all three variables afresh.
$(DROPIN_DIR)/tevring.pc: $(DROPIN_CRATE)/tevring.pc.in Cargo.toml
	@mkdir -p $(@D)
	sed "s/@VERSION@/$$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)/" $< >$@

$(DROPIN_DIR)/include/tevring.h: $(DROPIN_CRATE)/include/tevring.h
	install -D -m 644 $< $@

test: test-c-example

test-c-example: $(SEND_FILE) target/samba/refuse-io-uring
	LD_LIBRARY_PATH=$(DROPIN_DIR) $(DROPIN_CRATE)/tests/send-file.sh $^

$(SEND_FILE): $(DROPIN_CRATE)/examples/send_file.c $(DROPIN_CRATE)/include/tevring.h | dropin setup
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Werror -o $@ $< $$($(TEVRING_PKG_CONFIG) --cflags --libs tevring)
