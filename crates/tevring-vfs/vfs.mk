# vfs_tevring, the Samba module.
# SPDX-License-Identifier: GPL-3.0-or-later

.PHONY: vfs vfs-backports

VFS_CRATE := crates/tevring-vfs
VFS := target/vfs/tevring.so
VFS_BACKPORTS := target/vfs/backports/tevring.so
VFS_ARCHIVE := target/release/libtevring_vfs.a
VFS_INPUTS := $(VFS_ARCHIVE) $(wildcard $(VFS_CRATE)/c/*) $(VFS_CRATE)/vfs.mk

# For the Samba that apt would install. `make vfs SAMBA_SOURCE=FOLDER` builds it for the Samba
# that was built in that folder.
vfs: $(VFS)

# For the Samba in Debian's backports.
vfs-backports: $(VFS_BACKPORTS)

$(VFS_ARCHIVE): FORCE | setup-build
	$(RELEASE_BUILD) --package tevring-vfs

target/vfs/samba/prepared target/vfs/backports/samba/prepared: | setup-build
	@scripts/install-tools.sh vfs
	@$(VFS_CRATE)/prepare-samba.sh $(@D) $(findstring backports,$@)

SAMBA_INCLUDES := bin/default bin/default/include bin/default/source3 source3 source3/include source3/lib \
    lib/replace lib librpc include . lib/talloc lib/tevent lib/tdb/include

# $(call link-vfs,SAMBA'S SOURCE). module.c says why its references are made weak.
define link-vfs
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -Wall -Wextra -Wno-unused-parameter -fPIC -r -o $@.o $(VFS_CRATE)/c/*.c \
	    -D_GNU_SOURCE -D__STDC_WANT_LIB_EXT1__=1 -D_SAMBA_BUILD_=4 -DHAVE_CONFIG_H=1 \
	    $(addprefix -isystem $(1)/,$(SAMBA_INCLUDES))
	objcopy --weaken $@.o
	$(CC) $(CFLAGS) -shared -o $@.$$$$ $@.o -Wl,--whole-archive $(VFS_ARCHIVE) -Wl,--no-whole-archive \
	    -Wl,--version-script=$(VFS_CRATE)/c/exports.map -Wl,--gc-sections \
	    -Wl,-z,nodelete,-z,relro,-z,now,-z,noexecstack $(LDFLAGS) -Wl,--as-needed -lpthread -ldl -lm \
	    && mv $@.$$$$ $@
endef

# A change of SAMBA_SOURCE must not leave the last module in place.
$(VFS): $(VFS_INPUTS) $(if $(SAMBA_SOURCE),FORCE,target/vfs/samba/prepared)
	$(call link-vfs,$(or $(SAMBA_SOURCE),target/vfs/samba))

$(VFS_BACKPORTS): $(VFS_INPUTS) target/vfs/backports/samba/prepared
	$(call link-vfs,target/vfs/backports/samba)

.PHONY: test-vfs test-vfs-backports lint-vfs

VFS_TESTS := $(CARGO) test --locked --package tevring-vfs --test smbd -- --quiet --test-threads 3
WRONG_SAMBA := SMB_EXTRA_SHARE='vfs objects = tevring' $(DROPIN_CRATE)/tests/samba/with-smbd.sh \
    $(VFS_CRATE)/tests/wrong-samba.sh
VERSION_HEADER := samba/bin/default/version.h

test: test-vfs test-vfs-backports

# On stock libtevent and on the drop-in; then smbtorture and smbclient, with the ring and without.
test-vfs: vfs build samba target/samba/refuse-io-uring
	SMB_MODULE=$(abspath $(VFS)) $(VFS_TESTS)
	SMB_MODULE=$(abspath $(VFS)) LD_LIBRARY_PATH=$(abspath $(DROPIN_DIR)) $(VFS_TESTS) auto-fresh
	$(DROPIN_CRATE)/tests/samba/run.sh stock+module refused+module

# On the newer Samba; then each module on the other's Samba.
test-vfs-backports: vfs vfs-backports samba
	@scripts/fetch-samba.sh backports
	SAMBA_RELEASE=backports SMB_MODULE=$(abspath $(VFS_BACKPORTS)) $(VFS_TESTS) auto-fresh
	SAMBA_RELEASE=backports SMB_MODULE=$(VFS) $(WRONG_SAMBA) target/vfs/$(VERSION_HEADER)
	SMB_MODULE=$(VFS_BACKPORTS) $(WRONG_SAMBA) target/vfs/backports/$(VERSION_HEADER)

lint: lint-vfs
lint-vfs: setup
	$(CARGO) clippy --locked --package tevring-vfs --test smbd -- -D warnings
