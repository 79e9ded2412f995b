#!/usr/bin/env bash
# Runs unmodified Samba on the drop-in. `make test-samba` builds what this needs.
#
#   run.sh [SETUP...]
#
# The setups are those of setups.sh: by default standard, io_uring and refused.
# When a check fails, `run.sh stock` tells whether it fails on the system's libtevent too.
set -euo pipefail
# shellcheck source=crates/tevring-tevent/tests/samba/setups.sh
source "$(dirname "$0")/setups.sh"

(($#)) || set -- standard io_uring refused
logs=$(mktemp -d "$repository/target/samba/logs.XXXXXX")
trap 'rm -rf "$logs"' EXIT
setups=()
failed=()

for setup in "$@"; do
    obstacle=$(obstacle_to "$setup")
    if [[ -n $obstacle ]]; then
        echo "SKIPPED samba on $setup: $obstacle"
    else
        setups+=("$setup")
    fi
done

# The setups run side by side, each with its own server. The groups take turns,
# because smbtorture has time limits that heavy transfers could make it miss.
for group in service torture; do
    declare -A jobs=()
    for setup in "${setups[@]}"; do
        with_smbd "$setup" "$here/checks.sh" "$group" >"$logs/$setup" 2>&1 &
        jobs[$setup]=$!
    done
    for setup in "${setups[@]}"; do
        wait "${jobs[$setup]}" || failed+=("$group on $setup")
        grep -v '^ok ' "$logs/$setup" || true
        echo "samba on $setup: $(grep -c '^ok ' "$logs/$setup") $group checks passed"
    done
done

if ((${#failed[@]} > 0)); then
    printf 'samba: FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi
