#!/usr/bin/env bash
# Packs the files of `make install` for Debian. The package has no maintainer scripts, so
# installing it starts nothing and moves no program to the drop-in.
#
#   [DEB_MAINTAINER='Name <address>'] deb.sh FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

folder=${1:?usage: deb.sh FOLDER}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/tevring

# The libraries that the binaries load, as the packages and versions that provide them.
dependencies() (
    cd "$work"
    echo 'Source: tevring' >debian/control
    dpkg-shlibdeps -O "$root/usr/bin/tevring" "$root/usr/lib/tevring/libtevent.so.0" |
        sed 's/^shlibs:Depends=//'
)

copyright() {
    grep '^Copyright' LICENSE-MIT
    cat <<TEXT

tevring is licensed under MIT or Apache-2.0, at your option. The texts are beside
this file, as LICENSE-MIT and LICENSE-APACHE.

The binaries also contain Rust's standard library (MIT OR Apache-2.0) and these crates:

TEXT
    "${CARGO:-cargo}" tree --locked --package tevring-cli --package tevring-tevent \
        --edges normal,no-proc-macro --prefix none --format '  {p}: {l}' |
        sed '/^  tevring/d; /^$/d; s/ (\*)$//' | LC_ALL=C sort -u
}

# A clean environment keeps the caller's LIBDIR and the like out of the package.
env -i PATH="$PATH" DESTDIR="$root" PREFIX=/usr ZSHDIR=/usr/share/zsh/vendor-completions \
    packaging/install.sh >/dev/null
gzip -9 --no-name "$root/usr/share/man/man1/tevring.1"
copyright >"$root/usr/share/doc/tevring/copyright"

mkdir "$root/DEBIAN"
version=$(sed -n 's/^Version: //p' target/dropin/tevring.pc)
depends=$(dependencies)
(cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum) >"$root/DEBIAN/md5sums"
cat >"$root/DEBIAN/control" <<CONTROL
Package: tevring
Version: ${version/-/\~}
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The tevring developers}
Installed-Size: $(du --summarize --apparent-size -k "$root/usr" | cut -f 1)
Depends: $depends
Suggests: libtevent-dev, pkg-config
Section: utils
Priority: optional
Description: event loop on io_uring, epoll and poll, and a drop-in libtevent
 The tevring command probes the kernel, benchmarks the back ends and runs
 unmodified tevent programs, such as smbd, on tevring's libtevent.so.0.
 That library is in a private folder, and does not replace the system's.
CONTROL

mkdir -p "$folder"
dpkg-deb --root-owner-group --build "$root" "$folder"
