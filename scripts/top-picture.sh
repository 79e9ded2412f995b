#!/usr/bin/env bash
# Draws docs/charts/top.svg from the real screen of `tevring top`. A private smbd serves three busy
# clients, and a fourth that waits for a slow "preexec" script.
#
#   top-picture.sh TEVRING SCREENSHOT
set -euo pipefail
cd "$(dirname "$0")/.."
tevring=$1
screenshot=$2

if [[ -z ${SMB_PID:-} ]]; then
    TEVRING_STATS_DIR=$(mktemp -d)
    trap 'rm -rf "$TEVRING_STATS_DIR"' EXIT
    export TEVRING_STATS_DIR SMB_EXTRA_SHARE="[slow]
        path = /tmp
        preexec = sleep 6"
    "$tevring" run --stats -- crates/tevring-tevent/tests/samba/with-smbd.sh scripts/top-picture.sh "$@"
    exit
fi

# client SHARE: obeys standard input for a few seconds.
client() {
    TEVRING_STATS=off timeout 8 smbclient "//127.0.0.1/$1" -p "$SMB_PORT" -U "$SMB_AUTH" >/dev/null 2>&1 || true
}

head -c 256K /dev/zero >"$SMB_DIR/file"
for pause in 0.01 0.03 0.1; do
    while printf 'put %s %s\nget %s /dev/null\nls\n' "$SMB_DIR/file" "$pause" "$pause"; do
        sleep "$pause"
    done | client share &
done
client slow <<<ls &

sleep 4
"$screenshot" 128 29 "100.0%" "$tevring" top "$SMB_PID" >"$SMB_DIR/top.svg"
cp "$SMB_DIR/top.svg" docs/charts/top.svg
wait
