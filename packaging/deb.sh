#!/usr/bin/env bash
# Packs the files of `make install`, but for the Samba module, for Debian.
#
#   [DEB_MAINTAINER='Name <address>'] deb.sh FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
folder=${1:?usage: deb.sh FOLDER}
# shellcheck source=packaging/debian.sh
source packaging/debian.sh

copyright() {
    grep '^Copyright' LICENSE-MIT
    cat <<TEXT

tevring is licensed under MIT or Apache-2.0, at your option. The texts are beside
this file, as LICENSE-MIT and LICENSE-APACHE.

TEXT
    list_crates --package tevring-cli --package tevring-tevent
}

# A clean environment keeps the caller's LIBDIR and the like out of the package.
env -i PATH="$PATH" DESTDIR="$root" PREFIX=/usr ZSHDIR=/usr/share/zsh/vendor-completions VFSDIR= \
    packaging/install.sh >/dev/null
gzip -9 --no-name "$root/usr/share/man/man1/tevring.1"
copyright >"$root/usr/share/doc/tevring/copyright"

depends=$(dependencies "$root/usr/bin/tevring" "$root/usr/lib/tevring/libtevent.so.0")
pack tevring "$folder" <<CONTROL
Depends: $depends
Suggests: libtevent-dev, pkg-config
Section: utils
Description: event loop on io_uring, epoll and poll, and a drop-in libtevent
 The tevring command probes the kernel, benchmarks the back ends and runs
 unmodified tevent programs, such as smbd, on tevring's libtevent.so.0.
 That library is in a private folder, and does not replace the system's.
CONTROL
