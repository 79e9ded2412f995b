#!/usr/bin/env bash
# Removes what install.sh installed with the same variables. Folders that other
# packages share, such as bin, stay.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/layout.sh
source packaging/layout.sh

remove_file() {
    [[ -e $DESTDIR$2 ]] || return 0
    rm "$DESTDIR$2"
    echo "Removed $DESTDIR$2"
    found=yes
}

found=
each_file remove_file
[[ -z $VFSDIR ]] || each_module_file remove_file
[[ -n $found ]] || echo "Nothing of tevring is installed under $DESTDIR$PREFIX"
for folder in "$DESTDIR$dropin_dir" "$DESTDIR$doc_dir" "$DESTDIR$module_doc_dir"; do
    [[ ! -d $folder ]] || rmdir --ignore-fail-on-non-empty "$folder"
done
