#!/usr/bin/env bash
# Installs what `make` built. It needs no cargo, and writes nothing in the source tree.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/layout.sh
source packaging/layout.sh

scratch=$(mktemp)
trap 'rm "$scratch"' EXIT

# `install` unlinks an old file first, so a server that has it mapped runs on.
install_file() {
    "${@:3}" >"$scratch"
    install -D -m "$1" "$scratch" "$DESTDIR$2"
    echo "Installed $DESTDIR$2"
}

for built in target/release/tevring target/dropin/{libtevent.so.0,tevring.pc,include/tevring.h}; do
    [[ -f $built ]] || fail "$built is missing; run \`make\` first, as the owner of this tree and with cargo on PATH"
done
each_file install_file
if [[ -f $vfs_module && -n $VFSDIR ]]; then
    each_module_file install_file
elif [[ -f $vfs_module ]]; then
    echo "Not installing the Samba module: set VFSDIR to the vfs folder in the MODULESDIR of \`smbd -b\`"
fi
