#!/usr/bin/env bash
# One group of checks against the server of with-smbd.sh, in the setup $SAMBA_SETUP.
#
#   checks.sh torture|service
#
# shellcheck disable=SC2317  # The checks are called by name.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
hang_guard=120
clients=50
io_uring_enter=426
cannot_run_here=77
status=0

fail() {
    echo "$*"
    exit 1
}

guarded() {
    timeout --foreground --kill-after=5 "$hang_guard" "$@"
}

# eventually COMMAND...: retries until it succeeds.
eventually() {
    local deadline=$((SECONDS + hang_guard / 2))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.1
    done
}

# client SHARE [ARG...]
client() {
    guarded smbclient "//127.0.0.1/$1" -p "$SMB_PORT" -U "$SMB_AUTH" "${@:2}"
}

server_processes() {
    ps -o pid= -s "$SMB_PID"
}

# Each client puts a file, stays connected until open_gate, then gets the file back.
connect_clients() {
    local n
    exec 9>gate
    flock 9
    for ((n = 0; n < $1; n++)); do
        head -c 100000 /dev/urandom >"sent.$n"
        (
            exec 9>&-
            {
                echo "put sent.$n $2.$n"
                flock --shared gate echo "get $2.$n received.$n"
            } | client share >"client.$n.log" 2>&1
        ) &
    done
    for ((n = 0; n < $1; n++)); do
        eventually cmp --silent "sent.$n" "$SMB_DIR/share/$2.$n"
    done
}

open_gate() {
    exec 9>&-
    wait
}

# Prints "ring" or "other" for a process asleep in its loop, and otherwise nothing.
# Yama may hide the system call, and a kernel without symbols the wait channel.
waiting_place() {
    local call
    if read -r call _ 2>/dev/null <"/proc/$1/syscall"; then
        case $call in
        "$io_uring_enter") echo ring ;;
        [0-9]*) echo other ;;
        esac
    else
        case $(<"/proc/$1/wchan") in
        *io_cqring* | *io_uring*) echo ring ;;
        *poll*) echo other ;;
        esac
    fi
}

waits_in() {
    [[ $(waiting_place "$2") == "$1" ]]
}

every_process_loads_the_library() {
    local expected program pid found
    if [[ $SAMBA_SETUP == stock ]]; then
        expected=$(realpath "$("${CC:-cc}" -print-file-name=libtevent.so.0)")
    else
        expected=$(realpath "$TEVRING_DROPIN_DIR/libtevent.so.0")
    fi
    for program in smbtorture smbclient smbcontrol ldbadd ldbsearch; do
        found=$(ldd "$(command -v "$program")" | sed -n 's/.*libtevent\.so\.0 => \(.*\) (.*/\1/p')
        [[ $found -ef $expected ]] || fail "$program would load '$found', not $expected"
    done
    for pid in $(server_processes); do
        found=$(grep -oE '/.*/libtevent\.so[.0-9]*' "/proc/$pid/maps" | sort -u)
        [[ $found == "$expected" ]] || fail "smbd $pid loaded '$found', not $expected"
    done
}

smbd_waits_where_it_should() {
    local place=other pid
    if ! cat "/proc/$SMB_PID/syscall" >/dev/null 2>&1 &&
        [[ $(<"/proc/$SMB_PID/wchan") == 0 ]]; then
        echo "/proc does not show where a process waits"
        exit "$cannot_run_here"
    fi
    [[ $SAMBA_SETUP != io_uring ]] || place=ring
    connect_clients 1 idle
    for pid in $(server_processes); do
        eventually waits_in "$place" "$pid"
    done
    open_gate
}

smbd_answers_ping() {
    guarded smbcontrol --timeout="$hang_guard" "$SMB_PID" ping | grep "PONG from pid $SMB_PID"
}

log_level_is() {
    [[ $(guarded smbcontrol "$SMB_PID" debuglevel) == *" all:$1 "* ]]
}

# A new connection reads the file anyway. Only the listener's log level shows a reload.
sighup_reloads_the_configuration() {
    printf '[global]\nlog level = 1 vfs:3\n[added]\npath = %s\n' "$SMB_DIR/share" >>"$SMB_CONF"
    log_level_is 0 || fail "the log level changed before the signal"
    kill -HUP "$SMB_PID"
    eventually log_level_is 1
    client added -c ls
}

checksums_agree_after_200_mb() {
    local sent
    sent=$(head -c 200M /dev/urandom | tee large | sha256sum)
    client share -c "put large"
    rm large
    [[ $(sha256sum <"$SMB_DIR/share/large") == "$sent" ]] || fail "the server's copy differs"
    client share -c "get large"
    rm "$SMB_DIR/share/large"
    [[ $(sha256sum <large) == "$sent" ]] || fail "the copy that came back differs"
}

has_grown() {
    (($(stat --format=%s "$1" 2>/dev/null || echo 0) > $2))
}

# Twice the client is killed in the middle of each copy, which must then succeed.
a_copy_survives_killed_clients() {
    local sent command copy megabytes
    sent=$(head -c 100M /dev/urandom | tee sent | sha256sum)
    for command in "put sent copy" "get copy received"; do
        [[ $command == put* ]] && copy=$SMB_DIR/share/copy || copy=received
        for megabytes in 0 20; do
            rm -f "$copy"
            smbclient "$SMB_SHARE" -p "$SMB_PORT" -U "$SMB_AUTH" -c "$command" &
            until has_grown "$copy" $((megabytes << 20)); do kill -0 $!; done
            kill -KILL $! || true
            wait $! || true
        done
        eventually client share -c "$command"
        [[ $(sha256sum <"$copy") == "$sent" ]] || fail "$copy differs"
    done
    rm "$SMB_DIR/share/copy"
}

fifty_clients_at_once() {
    local n
    connect_clients "$clients" crowd
    (($(server_processes | wc -l) > clients)) || fail "the clients are not all connected"
    open_gate
    for ((n = 0; n < clients; n++)); do
        cmp "sent.$n" "received.$n" || fail "$(<"client.$n.log")"
    done
}

ldb_finds_what_was_added() {
    local n
    for ((n = 0; n < 1000; n++)); do
        printf 'dn: cn=item%d,dc=test\nnumber: %d\ndigit: %d\n\n' "$n" "$n" $((n % 10))
    done >records.ldif
    guarded ldbadd -H tdb://test.ldb records.ldif
    guarded ldbsearch -H tdb://test.ldb '(digit=7)' number >found.ldif
    diff <(seq 7 10 999) <(sed -n 's/^number: //p' found.ldif | sort -n)
}

the_module_served_requests() {
    grep -rIqE 'tevring: \[share\] served [0-9]+ requests at once, handed off [1-9]' "$SMB_DIR/log"
}

only_a_refused_ring_is_logged() {
    if [[ $SAMBA_SETUP == refused ]]; then
        grep -rIh 'tevring:.*io_uring' "$SMB_DIR/log" || fail "smbd's log does not mention it"
    elif grep -rIh 'tevring:' "$SMB_DIR/log" | grep -vE ' served | goes to '; then
        fail "smbd's log holds a complaint"
    fi
}

# The fd1 tests of local.event race a timer of a few milliseconds. On a busy machine one in
# 200 loses, on stock libtevent too. So they, and no others, get more tries.
only_lost_races() {
    local test
    grep -qE '^failure: \w+\.fd1 ' report || return
    grep -E '^(skip|failure|error): ' report | grep -vqE '^failure: \w+\.fd1 ' && return 1
    while read -r _ test _; do
        for _ in 1 2 3; do
            "$here/torture.sh" "$hang_guard" "local.event.$test" && continue 2
        done
        return 1
    done < <(grep '^failure: ' report)
}

# smbtorture also exits with 0 when it skips everything.
passes() {
    local verdict=0
    "$here/torture.sh" "$hang_guard" "$1" >report 2>&1 || verdict=$?
    if ((verdict == 1)) && only_lost_races; then
        echo "RETRIED $SAMBA_SETUP: $1: $(awk '/^failure: / { print $2 }' report | xargs)" >&3
    else
        ! grep -E -B 8 -A 3 '^(skip|failure|error): ' report || fail "not every test succeeded"
        ((verdict == 0)) || fail "$(tail -n 25 report)"$'\n'"smbtorture exited with $verdict"
    fi
    grep -q '^success: ' report || fail "no test succeeded"
    if [[ $1 == local.event && $SAMBA_SETUP != stock ]]; then
        grep -q '^success: io_uring\.' report || fail "the io_uring back end was not tested"
    fi
}

# Runs a check in a fresh folder, and shows its output only if it fails. Descriptor 3 always shows.
check() {
    local folder output=$SMB_DIR/check.out
    folder=$(mktemp -d "$SMB_DIR/check.XXXXXX") || exit
    (
        set -e
        cd "$folder"
        "$@"
    ) 3>&1 >"$output" 2>&1 </dev/null
    case $? in
    0) echo "ok      $SAMBA_SETUP: $*" ;;
    "$cannot_run_here") echo "SKIPPED $SAMBA_SETUP: $*: $(<"$output")" ;;
    *)
        echo "FAILED  $SAMBA_SETUP: $*"
        tail -n 30 "$output" | sed 's/^/        /'
        status=1
        ;;
    esac
    rm -rf "$folder"
}

check every_process_loads_the_library
case ${1:-} in
torture)
    while read -r name; do
        check passes "$name"
    done < <(grep -v '^#' "$here/quick-list.txt")
    ;;
service)
    check smbd_waits_where_it_should
    check smbd_answers_ping
    check sighup_reloads_the_configuration
    check checksums_agree_after_200_mb
    check a_copy_survives_killed_clients
    check fifty_clients_at_once
    check ldb_finds_what_was_added
    ;;
*) fail "usage: checks.sh torture|service" ;;
esac
check only_a_refused_ring_is_logged
[[ -z ${SMB_MODULE:-} ]] || check the_module_served_requests
exit "$status"
