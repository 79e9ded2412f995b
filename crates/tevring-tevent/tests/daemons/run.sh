#!/usr/bin/env bash
# Runs tevent's other users on the drop-in. `make test-daemons` builds what this needs.
#
#   [SETUPS='SETUP...'] run.sh SUITE...
#
# The suites are the files in suites/. The setups are those of ../samba/setups.sh: by default
# standard, io_uring and refused. A run that fails keeps its logs, and with KEEP=1 every run does.
set -euo pipefail
daemons=$(cd "$(dirname "$0")" && pwd -P)
# shellcheck source=crates/tevring-tevent/tests/samba/setups.sh
source "$daemons/../samba/setups.sh"

# The sandbox has a Samba of its own, in the usual places.
unset LD_LIBRARY_PATH LDB_MODULES_PATH
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C

hang_guard=600
setups=()
failed=()

# in_sandbox SETUP SUITE FOLDER: when sandbox.sh ends, the kernel kills all that it started.
in_sandbox() {
    in_setup "$1" timeout --kill-after=10 "$hang_guard" \
        unshare --mount --net --pid --fork --mount-proc --kill-child \
        "$daemons/sandbox.sh" "$2" "$3" </dev/null
}

# Prints why this machine cannot provide the sandbox, or nothing if it can.
obstacle_to_sandbox() {
    local folder output
    if ((EUID != 0)); then
        echo "it needs root"
        return
    fi
    folder=$(mktemp -d "$repository/target/daemons/probe.XXXXXX")
    output=$(in_sandbox stock probe "$folder" 2>&1) ||
        echo "namespaces, overlayfs or veth are unusable here: ${output%%$'\n'*}"
    rm -rf "$folder"
}

# The setups run side by side, because they mostly wait.
run_suite() {
    local suite=$1 setup folder status started=$SECONDS
    local -A jobs=() folders=()
    for setup in "${setups[@]}"; do
        folder=$(mktemp -d "$repository/target/daemons/$suite-$setup.XXXXXX")
        in_sandbox "$setup" "$suite" "$folder" >"$folder/report" 2>&1 &
        jobs[$setup]=$! folders[$setup]=$folder
    done
    for setup in "${setups[@]}"; do
        folder=${folders[$setup]}
        status=0
        wait "${jobs[$setup]}" || status=$?
        if ((status == 77)); then
            echo "SKIPPED $suite on $setup: $(tail -n 1 "$folder/report")"
            rm -rf "$folder"
        elif ((status == 0)); then
            echo "$suite on $setup: $(grep -c '^ok ' "$folder/report") checks passed"
            [[ ${KEEP:-0} == 1 ]] || rm -rf "$folder"
        else
            cat "$folder/report"
            failed+=("$suite on $setup; the logs are in $folder")
        fi
    done
    echo "$suite took $((SECONDS - started)) s"
}

(($#)) || set -- "(none)"
for suite in "$@"; do
    if [[ ! -f $daemons/suites/$suite.sh ]]; then
        echo "unknown suite '$suite'; the choices are ctdb, sssd, winbind, cluster, smbd-stall and sssd-stall" >&2
        exit 2
    fi
done

no_sandbox=$(obstacle_to_sandbox)
for setup in ${SETUPS:-standard io_uring refused}; do
    obstacle=${no_sandbox:-$(obstacle_to "$setup")}
    if [[ -n $obstacle ]]; then
        echo "SKIPPED $* on $setup: $obstacle"
    else
        setups+=("$setup")
    fi
done
((${#setups[@]} > 0)) || exit 0

for suite in "$@"; do
    run_suite "$suite"
done
if ((${#failed[@]} > 0)); then
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi
