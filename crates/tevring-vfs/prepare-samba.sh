#!/usr/bin/env bash
# Provides the headers of a Debian package of Samba, which installs none for modules.
#
#   prepare-samba.sh FOLDER [backports]
#
# It fetches the source into FOLDER, configures it and generates its headers, which takes a few
# minutes, and does nothing if that has been done. Samba itself is not built. The release is the
# one that apt would install, or the one in backports.
# SPDX-License-Identifier: GPL-3.0-or-later
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=scripts/private-apt.sh
source "$repository/scripts/private-apt.sh"

folder=$(realpath -m "$1")
suffix=${2:+-$2}

fail() {
    echo "prepare-samba: $*" >&2
    exit 1
}

fetch() {
    command -v apt-get >/dev/null ||
        fail "there is no apt-get here; give make the tree that your Samba was built in, as SAMBA_SOURCE=FOLDER"
    start_private_apt "$folder/download" || fail "cannot fetch the package lists"
    use_only_suites deb-src "$suffix" || fail "cannot fetch the list of source packages"
    # Debian's patches change none of the structures that a module sees.
    (cd "$folder/download" && private_apt apt-get source --download-only --tar-only samba) ||
        fail "cannot download Samba's source"
    tar -C "$folder" --strip-components=1 -xf "$folder"/download/samba_*.orig.tar.*z
    rm -rf "$folder/download"
}

# Only profiling and quotas touch what the module uses. The rest is left out to need fewer packages,
# and Samba's own Kerberos because Debian's tarball lacks a part of it.
configure() {
    ./configure --with-profiling-data --with-quota --with-system-mitkrb5 --with-shared-modules='!vfs_snapper' \
        --disable-{python,cups} --without-{ad-dc,ldap,ads,pam,json,libarchive,ldb-lmdb,gettext,regedit} \
        "$@"
}

# waf can only make these together with the libraries that they describe.
compile_interfaces() {
    local interfaces
    for interfaces in librpc/idl source3/librpc/idl; do
        mkdir -p "bin/default/${interfaces%idl}gen_ndr"
        perl -I pidl/lib pidl/pidl --quiet --header --ndr-parser \
            --includedir=librpc/idl --includedir=bin/default/include \
            --outputdir="bin/default/${interfaces%idl}gen_ndr" -- "$interfaces"/*.idl || return
    done
}

# Which tables of error codes are generated depends on the release.
generate() {
    local headers=param_local.h,param_global.h,param_functions.h,s3_param_proto_h,VERSION tables
    tables=$(grep -oE '\w+_generated' libcli/util/wscript_build | paste -sd ,)
    WAF_MAKE=1 buildtools/bin/waf build --targets="$headers,$tables" && compile_interfaces
}

[[ ! -e $folder/prepared ]] || exit 0
echo "Configuring Samba's source in $1, for its headers"
rm -rf "$folder"
fetch
cd "$folder"
export PYTHONHASHSEED=1
# Newer releases insist on libunwind unless told not to.
mapfile -t options < <(./configure --help | grep -o -m1 -- --without-libunwind)
if ! { configure "${options[@]}" && generate; } >prepare.log 2>&1; then
    tail -n 20 prepare.log >&2
    fail "it failed; all of the output is in $folder/prepare.log"
fi
touch prepared
