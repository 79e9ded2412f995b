# shellcheck shell=bash
# What is installed, and where. Source this from the top of the tree.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

PREFIX=${PREFIX-/usr/local}
PREFIX=${PREFIX%/}
LIBDIR=${LIBDIR:-$PREFIX/lib}
LIBDIR=${LIBDIR%/}
: "${DESTDIR:=}"
: "${INCLUDEDIR:=$PREFIX/include}"
: "${PKGCONFIGDIR:=$LIBDIR/pkgconfig}"
: "${DATADIR:=$PREFIX/share}"
: "${MANDIR:=$DATADIR/man}"
: "${ZSHDIR:=$DATADIR/zsh/site-functions}"

# smbd loads modules from one folder only. An installation for the whole system uses that.
if [[ ! -v VFSDIR && ($PREFIX == /usr || $PREFIX == /usr/local) ]]; then
    VFSDIR=$(PATH=$PATH:/usr/sbin:/sbin smbd -b 2>/dev/null | awk '$1 == "MODULESDIR:" { print $2 "/vfs" }' || true)
fi
: "${VFSDIR:=}"
vfs_module=target/vfs/tevring.so

# DESTDIR is exempt: it is written into no file and no search path.
for name in PREFIX LIBDIR INCLUDEDIR PKGCONFIGDIR DATADIR MANDIR ZSHDIR VFSDIR; do
    [[ ${!name}/ == /* ]] || fail "$name must be an absolute path, not '${!name}'"
    [[ ${!name} != *[[:space:]:\;,\$\#\\\'\"\|\&]* ]] ||
        fail "$name is '${!name}', but compiler flags and search paths cannot hold spaces or any of :;,\$#\\'\"|&"
done

multiarch=lib/$(uname -m)-linux-gnu
case $LIBDIR in
"$PREFIX/lib" | "$PREFIX/lib64" | "$PREFIX/$multiarch") ;;
*) fail "LIBDIR must be lib, lib64 or $multiarch under PREFIX, or \`tevring run\` would not find the drop-in" ;;
esac

# The dynamic linker never looks here by itself, so the system's libtevent stays in charge.
dropin_dir=$LIBDIR/tevring
doc_dir=$DATADIR/doc/tevring
module_doc_dir=$DATADIR/doc/samba-vfs-tevring

# each_file ACTION: calls ACTION MODE PATH COMMAND..., where COMMAND prints the file.
each_file() {
    local command=target/release/tevring
    "$1" 755 "$PREFIX/bin/tevring" cat $command
    "$1" 644 "$dropin_dir/libtevent.so.0" cat target/dropin/libtevent.so.0
    "$1" 644 "$INCLUDEDIR/tevring.h" cat target/dropin/include/tevring.h
    "$1" 644 "$PKGCONFIGDIR/tevring.pc" pkg_config_file
    "$1" 644 "$MANDIR/man1/tevring.1" $command generate man
    "$1" 644 "$DATADIR/bash-completion/completions/tevring" $command generate bash
    "$1" 644 "$ZSHDIR/_tevring" $command generate zsh
    "$1" 644 "$DATADIR/fish/vendor_completions.d/tevring.fish" $command generate fish
    "$1" 644 "$doc_dir/LICENSE-APACHE" cat LICENSE-APACHE
    "$1" 644 "$doc_dir/LICENSE-MIT" cat LICENSE-MIT
}

# The same for the Samba module, which has a licence of its own.
each_module_file() {
    "$1" 644 "$VFSDIR/tevring.so" cat $vfs_module
    "$1" 644 "$module_doc_dir/COPYING" cat crates/tevring-vfs/COPYING
}

# With the rpath, a program that uses tevring.h starts without `tevring run`.
pkg_config_file() {
    sed -e "s|^libdir=.*|libdir=$dropin_dir|" -e "s|^includedir=.*|includedir=$INCLUDEDIR|" \
        -e "s|^rpath_flag=.*|rpath_flag=-Wl,-rpath,\${libdir}|" target/dropin/tevring.pc
}
