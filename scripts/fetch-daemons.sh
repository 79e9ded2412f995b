#!/usr/bin/env bash
# Provides ctdb, sssd, winbindd and the servers that they talk to, without installing anything.
#
# Their packages enable services when installed. So whatever this machine lacks is only
# unpacked, under target/daemons/root, which the tests lay over /usr, /etc and /var in a private
# mount namespace. Samba is unpacked again, because all its packages must be of one version.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/private-apt.sh
source scripts/private-apt.sh

home=$PWD/target/daemons
work=$home/download
packages=(
    ctdb ethtool iproute2 iptables samba samba-vfs-modules smbclient
    ldap-utils libnss-sss libpam-sss pamtester slapd sssd-ldap
    libnss-winbind samba-ad-provision samba-dsdb-modules winbind
)

fail() {
    echo "fetch-daemons: $*" >&2
    exit 1
}

# What is lacking changes with the list above, and when Samba is installed, upgraded or removed.
fingerprint() {
    echo "${packages[*]}"
    dpkg-query --show samba-libs libtevent0 2>/dev/null || true
}

# Debian 12 links /lib and the like into /usr, but its packages still have files under both.
merge_into_usr() {
    local folder
    for folder in bin sbin lib; do
        [[ -d $1/$folder ]] || continue
        cp --archive --link --force "$1/$folder" "$1/usr"
        rm -r "${1:?}/$folder"
    done
}

# Installing would choose these among the alternatives. ctdb's event scripts call them.
link_alternatives() {
    [[ ! -L $1/usr/sbin/iptables-nft ]] || ln -s iptables-nft "$1/usr/sbin/iptables"
    [[ ! -e $1/usr/bin/tdbbackup.tdbtools ]] || ln -s tdbbackup.tdbtools "$1/usr/bin/tdbbackup"
}

mkdir -p "$home"
exec 9>"$home/lock"
flock 9
fingerprint | cmp --silent - "$home/root/fingerprint" && exit
command -v apt-get >/dev/null || fail "there is no apt-get here; the tests need Debian's ${packages[*]}"

start_private_apt "$work" || fail "cannot fetch the package lists"
missing=$(packages_lacking "${packages[@]}")
mkdir -p "$work"/root/{etc,usr,var}
if [[ -n $missing ]]; then
    echo "Unpacking under target/daemons, not installing: $missing"
    # shellcheck disable=SC2086
    unpack_packages "$work/root" $missing || fail "cannot download the packages"
fi
merge_into_usr "$work/root"
link_alternatives "$work/root"
fingerprint >"$work/root/fingerprint"
rm -rf "$home/root"
mv "$work/root" "$home/root"
rm -rf "$work"
