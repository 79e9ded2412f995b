#!/usr/bin/env bash
# Packs the Samba module for Debian. The package keeps apt from moving to a Samba that would refuse it.
#
#   [DEB_MAINTAINER='Name <address>'] deb-vfs.sh FOLDER MODULE SAMBA_SOURCE
set -euo pipefail
cd "$(dirname "$0")/.."
usage='usage: deb-vfs.sh FOLDER MODULE SAMBA_SOURCE'
folder=${1:?$usage} module=${2:?$usage} samba=${3:?$usage}
# shellcheck source=packaging/debian.sh
source packaging/debian.sh

installed=$root/usr/lib/$("${CC:-cc}" -print-multiarch)/samba/vfs/tevring.so
documents=$root/usr/share/doc/samba-vfs-tevring
major=$(sed -n 's/^SAMBA_VERSION_MAJOR=//p' "$samba/VERSION")
minor=$(sed -n 's/^SAMBA_VERSION_MINOR=//p' "$samba/VERSION")

copyright() {
    grep '^Copyright' LICENSE-MIT
    cat <<TEXT

vfs_tevring is licensed under the GNU General Public License, version 3 or later,
whose text is in /usr/share/common-licenses/GPL-3.

TEXT
    list_crates --package tevring-vfs
}

install -D -m 644 "$module" "$installed"
install -D -m 644 docs/samba.md "$documents/README.md"
copyright >"$documents/copyright"

depends=$(dependencies "$installed")
pack samba-vfs-tevring "$folder" <<CONTROL
Depends: $depends, samba (>= 2:$major.$minor), samba (<< 2:$major.$((minor + 1))~)
Section: net
Description: Samba VFS module that serves cached reads without a thread
 With "vfs objects = tevring", smbd reads what is in memory at once, and gives
 only what may wait for a disk to io_uring or, where that is blocked, to threads.
CONTROL
