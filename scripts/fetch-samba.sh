#!/usr/bin/env bash
# Provides Samba's programs for the tests, without installing anything.
#
# Debian's samba and winbind packages enable services when installed. So whatever
# this machine lacks is only unpacked, under target/samba/root, which needs no
# privilege. scripts/samba-env.sh then finds the programs in either place.
#
#   fetch-samba.sh [backports]
#
# The newer Samba of Debian's backports goes under target/samba/backports.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/private-apt.sh
source scripts/private-apt.sh

export SAMBA_RELEASE=${1:-}
home=$PWD/target/samba${1:+/$1}
work=$home/download
programs=(smbd pdbedit smbcontrol smbclient smbtorture ldbadd ldbsearch)
packages=(samba samba-vfs-modules smbclient samba-testsuite ldb-tools)

fail() {
    echo "fetch-samba: $*" >&2
    exit 1
}

# Running them also notices a system library that has gone since the unpacking.
programs_work() (
    unset SAMBA_VFS_DIR
    [[ -z $SAMBA_RELEASE || -d $home/root ]] || return
    # shellcheck source=scripts/samba-env.sh
    source scripts/samba-env.sh
    for program in "${programs[@]}"; do
        "$program" --usage >/dev/null 2>&1 || (($? < 126)) || return 1
    done
    [[ -f $SAMBA_VFS_DIR/acl_xattr.so && -f $SAMBA_VFS_DIR/streams_xattr.so ]]
)

unpack_missing() {
    local missing
    start_private_apt "$work" || fail "cannot fetch the package lists"
    if [[ -n $SAMBA_RELEASE ]]; then
        use_only_suites deb '' "-$SAMBA_RELEASE" || fail "cannot fetch the lists of $SAMBA_RELEASE"
        echo "APT::Default-Release \"$codename-$SAMBA_RELEASE\";" >>"$work/apt.conf"
    fi
    missing=$(packages_lacking "${packages[@]}")
    [[ -n $missing ]] || fail "these are installed, but their programs do not run: ${packages[*]}"
    echo "Unpacking under target/samba, not installing: $missing"
    # shellcheck disable=SC2086
    unpack_packages "$work/root" $missing || fail "cannot download the packages"
    rm -rf "$home/root"
    mv "$work/root" "$home/root"
    rm -rf "$work"
}

mkdir -p "$home"
exec 9>"$home/lock"
flock 9
[[ target/samba/relocate.so -nt scripts/samba-relocate.c ]] ||
    "${CC:-cc}" -Wall -Wextra -fPIC -shared -o target/samba/relocate.so scripts/samba-relocate.c
programs_work && exit
command -v apt-get >/dev/null || fail "there is no apt-get here; please provide: ${programs[*]}"
unpack_missing
programs_work || fail "after unpacking, one of these still does not run: ${programs[*]}"
