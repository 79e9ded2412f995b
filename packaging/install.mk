# Installing, and packing for Debian. layout.sh lists the files, and the variables that move them.

.PHONY: install uninstall deb deb-vfs deb-vfs-backports test-install

# Under sudo the tree is someone else's, and root may have no cargo: install what `make` built.
CAN_BUILD := $(shell [ -O . ] && command -v $(firstword $(CARGO)))

# The Samba module goes in too, if `make vfs` has built it.
install: $(if $(CAN_BUILD),build)
	@packaging/install.sh

uninstall:
	@packaging/uninstall.sh

deb: build
	@CARGO='$(CARGO)' packaging/deb.sh $(or $(DEB_DIR),target/deb)

deb-vfs: vfs
	@CARGO='$(CARGO)' packaging/deb-vfs.sh $(or $(DEB_DIR),target/deb) $(VFS) $(or $(SAMBA_SOURCE),target/vfs/samba)

deb-vfs-backports: vfs-backports
	@CARGO='$(CARGO)' packaging/deb-vfs.sh $(or $(DEB_DIR),target/deb) $(VFS_BACKPORTS) target/vfs/backports/samba

test: test-install

test-install: setup build vfs target/samba/refuse-io-uring
	packaging/tests/installed.sh
	CARGO='$(CARGO)' packaging/tests/crates.sh
