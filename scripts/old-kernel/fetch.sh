#!/usr/bin/env bash
# Unpacks Debian 12's kernel, busybox and, unless it is installed, qemu under
# target/old-kernel/VERSION. Nothing is installed: a kernel would change how this machine
# boots, and apt would remove a qemu-utils of another version to make room for qemu.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/private-apt.sh
source scripts/private-apt.sh

version=${KERNEL:-6.1}
home=$PWD/target/old-kernel
work=$home/download

fail() {
    echo "test-old-kernel: $*" >&2
    exit 1
}

# The cloud flavour has ext4, NVMe and IPv6 built in, so the guest needs no modules.
newest_kernel() {
    private_apt apt-cache search --names-only "^linux-image-${version/./\\.}\.[0-9].*-cloud-amd64$" |
        cut -d ' ' -f 1 | sort --version-sort | tail -n 1
}

mkdir -p "$home"
exec 9>"$home/lock"
flock 9
[[ -d $home/$version ]] && exit
[[ $(uname -m) == x86_64 ]] || fail "the guest runs this machine's binaries, and must be x86-64"
command -v apt-get >/dev/null || fail "there is no apt-get here to fetch Debian 12's kernel"

start_private_apt "$work" || fail "cannot fetch the package lists"
kernel=$(newest_kernel)
[[ -n $kernel ]] || fail "apt offers no Linux $version; it needs Debian 12 among its sources"
packages="$kernel busybox-static"
command -v qemu-system-x86_64 >/dev/null || packages+=" $(packages_lacking qemu-system-x86)"
echo "Unpacking under target/old-kernel, not installing: $packages"
# shellcheck disable=SC2086
unpack_packages "$work/root" $packages || fail "cannot download the packages"
rm -rf "$work"/root/{,usr/}lib/modules
mv "$work/root" "$home/$version"
rm -rf "$work"
