# Installing, and packing for Debian. layout.sh lists the files, and the variables that move them.

.PHONY: install uninstall deb test-install

# Under sudo the tree is someone else's, and root may have no cargo: install what `make` built.
CAN_BUILD := $(shell [ -O . ] && command -v $(firstword $(CARGO)))

install: $(if $(CAN_BUILD),build)
	@packaging/install.sh

uninstall:
	@packaging/uninstall.sh

deb: build
	@CARGO='$(CARGO)' packaging/deb.sh $(or $(DEB_DIR),target/deb)

test: test-install

test-install: setup build target/samba/refuse-io-uring
	packaging/tests/installed.sh
	CARGO='$(CARGO)' packaging/tests/crates.sh
