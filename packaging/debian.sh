# shellcheck shell=bash
# What both Debian packages share. Source this from the top of the tree, and fill $root.
# Neither has maintainer scripts, so installing one starts nothing and changes no program.

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/package

# dependencies FILE...: the libraries that these load, as the packages and versions that provide them.
dependencies() (
    cd "$work" || exit
    echo 'Source: tevring' >debian/control
    dpkg-shlibdeps -O "$@" | sed 's/^shlibs:Depends=//'
)

# list_crates CARGO_ARGUMENT...: what else those crates' binaries contain, for a copyright file.
list_crates() {
    printf '%s\n\n' "The binaries also contain Rust's standard library (MIT OR Apache-2.0) and these crates:"
    "${CARGO:-cargo}" tree --locked "$@" --edges normal,no-proc-macro --prefix none --format '  {p}: {l}' |
        sed '/^  tevring/d; /^$/d; s/ (\*)$//' | LC_ALL=C sort -u
}

# pack NAME FOLDER: standard input has the other fields of the control file.
pack() {
    local version
    version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
    mkdir -p "$root/DEBIAN" "$2"
    (cd "$root" && find usr -type f | LC_ALL=C sort | xargs md5sum) >"$root/DEBIAN/md5sums"
    {
        cat <<CONTROL
Package: $1
Version: ${version/-/\~}
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The tevring developers}
Installed-Size: $(du --summarize --apparent-size -k "$root/usr" | cut -f 1)
Priority: optional
CONTROL
        cat
    } >"$root/DEBIAN/control"
    dpkg-deb --root-owner-group --build "$root" "$2"
}
