#!/usr/bin/env bash
# One turn of the smbd row: smb2.bench.echo against a new smbd, with a CPU each.
#
#   smbd-turn.sh SERVER_LIBRARY_DIR CLIENT_LIBRARY_DIR SECONDS SERVER_CPU CLIENT_CPU
#
# Prints the server's CPU time for each request, in nanoseconds, and fails if either side
# loaded another libtevent. Starting, connecting, logging in and stopping are not timed.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)

fail() {
    echo "smbd-turn: $*" >&2
    exit 1
}

(($# == 5)) || fail "usage: $0 SERVER_LIBRARY_DIR CLIENT_LIBRARY_DIR SECONDS SERVER_CPU CLIENT_CPU"
server_library_dir=$1 client_library_dir=$2 seconds=$3 server_cpu=$4 client_cpu=$5

use_samba_programs() {
    # shellcheck source=scripts/samba-env.sh
    source "$root/scripts/samba-env.sh"
    type smbd smbtorture >/dev/null 2>&1
}

# Runs this script again, as the command of with-smbd.sh.
start_server() {
    unset LD_LIBRARY_PATH SAMBA_VFS_DIR
    (use_samba_programs) || "$root/scripts/fetch-samba.sh" >&2
    use_samba_programs || fail "smbd or smbtorture is missing"
    export SMBD_TURN_LIBRARY_PATH=${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    LD_LIBRARY_PATH=$server_library_dir$SMBD_TURN_LIBRARY_PATH exec taskset -c "$server_cpu" \
        "$root/crates/tevring-tevent/tests/samba/with-smbd.sh" "$0" "$@"
}

# Sets server_pids and server_ns. It forks nothing, so as to be prompt.
sample_server() {
    local pid ns
    read -r -d '' -a server_pids <"/proc/$SMB_PID/task/$SMB_PID/children" || true
    server_pids+=("$SMB_PID")
    server_ns=0
    for pid in "${server_pids[@]}"; do
        read -r ns _ <"/proc/$pid/schedstat"
        server_ns=$((server_ns + ns))
    done
}

libtevents_of() {
    local pid
    for pid; do
        grep -o '/.*/libtevent\.so[^/]*$' "/proc/$pid/maps"
    done | sort -u
}

# await DELIMITER PATTERN: reads the client's output, piece by piece, up to a match.
await() {
    local piece transcript=
    while IFS= read -r -t 60 -d "$1" -u "$client_output" piece; do
        [[ $piece =~ $2 ]] && return
        transcript+=$piece$1
    done
    fail "smbtorture ended or stalled before printing '$2':"$'\n'"$transcript$piece"
}

# The client is given a second to spare and then stopped, because the processes that
# serve it must still be there for the last sample.
measure() {
    local requests=0 second start_ns start_pids loaded
    taskset -pc "$client_cpu" $$ >/dev/null
    exec {client_output}< <(
        LD_LIBRARY_PATH=$client_library_dir$SMBD_TURN_LIBRARY_PATH exec stdbuf -o0 smbtorture \
            --configfile="$SMB_CONF" --user="$SMB_AUTH" -p "$SMB_PORT" "$SMB_SHARE" \
            --option=torture:timelimit=$((seconds + 1)) smb2.bench.echo 2>&1
    )
    client_pid=$!
    trap 'kill "$client_pid" 2>/dev/null || true' EXIT

    await $'\n' '^Running for'
    sample_server
    start_ns=$server_ns start_pids=${server_pids[*]}
    for ((second = 0; second < seconds; second++)); do
        await ']' 'echo\[num/s=([0-9]+)'
        requests=$((requests + BASH_REMATCH[1]))
    done
    sample_server
    [[ ${server_pids[*]} == "$start_pids" ]] || fail "an smbd process started or ended in the turn"

    loaded=$(libtevents_of "$client_pid")
    [[ $loaded -ef $client_library_dir/libtevent.so.0 ]] || fail "the client loaded $loaded"
    loaded=$(libtevents_of "${server_pids[@]}")
    [[ $loaded -ef $server_library_dir/libtevent.so.0 ]] || fail "smbd loaded $loaded"
    ((requests > 0)) || fail "no request was served"
    echo "cpu=$(((server_ns - start_ns) / requests))"
}

if [[ -v SMBD_TURN_LIBRARY_PATH ]]; then measure; else start_server "$@"; fi
