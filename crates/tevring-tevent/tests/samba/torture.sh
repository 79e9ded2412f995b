#!/usr/bin/env bash
# Runs one smbtorture suite or test against the server of with-smbd.sh.
#
#   torture.sh SECONDS NAME
#
# Exits with 124 if it takes longer than SECONDS.
set -euo pipefail

cd "$SMB_DIR"
exec timeout --foreground --kill-after=5 "$1" \
    smbtorture "$SMB_SHARE" -p "$SMB_PORT" -U "$SMB_AUTH" --basedir="$SMB_DIR" \
    --option=torture:localdir="$SMB_DIR/share" --option=torture:timelimit=1 \
    --option=torture:use_iptables=no "${@:2}" </dev/null
