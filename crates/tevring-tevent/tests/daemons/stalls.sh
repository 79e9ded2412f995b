# shellcheck shell=bash
# Turns the stall log and the figures on, and reads them as an administrator would.

: "${repository:?}" "${scratch:?}"

[[ $SAMBA_SETUP != stock ]] || skip "the system's libtevent has no stall log"

# Where any user can run it.
install "$repository/target/release/tevring" /usr/bin/tevring

# start_watched MACHINE DAEMON [ARG...]
start_watched() {
    TEVRING_STALL=500ms TEVRING_STATS=on start "$@"
}

# Prints the number by which a process's own machine knows it.
own_pid() {
    awk '$1 == "NSpid:" { print $NF }' "/proc/$1/status"
}

# from_top MACHINE FILTER [PID...]: fails if jq's FILTER finds nothing.
from_top() {
    on "$1" tevring top --once --json "${@:3}" | jq --exit-status --raw-output "$2"
}

# hung_handler MACHINE PID: prints "NAME at LOCATION" once a watch's handler has run for a second.
hung_handler() {
    from_top "$1" ".processes[] | select(.pid == $2) | .threads[].running |
        select(.kind == \"watch\" and .seconds >= 1) | \"\\(.name) at \\(.location)\"" "$2"
}

# table_names MACHINE PID HANDLER: as running, in top's table.
table_names() {
    on "$1" tevring top --once | tr -s ' ' >table
    grep -E "^ ?$2 " table | grep -qF " ${3/ at / watch }" || fail "the table lacks $3: $(<table)"
    ! grep -E 'tevent_(req|queue)' table || fail "the table has the library's own names"
}

# log_names FILE PID HANDLER: for a second or more, of which it spent less than one computing.
log_names() {
    grep -F "tevring: stall: watch $3 ran for " "$1" |
        grep -E "for [0-9]{4,}\.[0-9] ms, [0-9]{1,3}\.[0-9] ms of it on the CPU, in process $2(;|$)"
}

# trace_names MACHINE PID HANDLER: as the one call that a dead process left unfinished.
trace_names() {
    on "$1" tevring trace "$2" >trace.json 2>trace.summary
    prints "$3" jq --raw-output \
        '.traceEvents[] | select(.args.unfinished) | "\(.name) at \(.args.location)"' trace.json
    mentions "$3 was running" cat trace.summary
}

# publishers MACHINE FOLDER: the process of each record there, in order.
publishers() {
    on "$1" ls "$2/tevring-0" | cut -d . -f 1 | sort -n
}

# own_pids MACHINE PROGRAM...: in order.
own_pids() {
    local program pid
    for program in "${@:2}"; do
        for pid in $(pids "$1" "$program"); do own_pid "$pid"; done
    done | sort -n
}

# top_shows_all MACHINE PROGRAM...
top_shows_all() {
    prints "$(own_pids "$@")" from_top "$1" '.processes[].pid' "$(own_pid "$(main_pid "$1" "$2")")"
}
