# shellcheck shell=bash
# Checks that the daemons really run on the library and the back end of their setup.

: "${scratch:?}"

tevent_of_setup() {
    if [[ $1 == stock ]]; then
        realpath "$(cc -print-file-name=libtevent.so.0)"
    else
        realpath "$TEVRING_DROPIN_DIR/libtevent.so.0"
    fi
}

# The ring in which a thread waits has no descriptor, but it is mapped.
holds_a_ring() {
    grep -qF '[io_uring]' "/proc/$1/maps"
}

# runs_on SETUP MACHINE PROGRAM...
runs_on() {
    local setup=$1 machine=$2 expected program pid found
    expected=$(tevent_of_setup "$setup")
    for program in "${@:3}"; do
        pid=$(main_pid "$machine" "$program")
        grep -qF "$expected" "/proc/$pid/maps" || fail "$program on $machine has not loaded $expected"
        case $setup in
        io_uring) eventually holds_a_ring "$pid" ;;
        refused) ! holds_a_ring "$pid" || fail "$program on $machine has a ring" ;;
        esac
        # The others may come and go.
        for pid in $(pids "$machine" "$program"); do
            found=$(grep -osm 1 '/.*/libtevent\.so[.0-9]*' "/proc/$pid/maps") || continue
            [[ $found == "$expected" ]] || fail "a $program on $machine loaded $found"
        done
    done
}

# A helper that crashes need not fail a client, so the logs decide.
logs_are_clean() {
    local complaints
    ! grep -rIE -A 15 -m 1 'PANIC|INTERNAL ERROR|panicked at|Bad talloc magic' "$scratch/logs" ||
        fail "something crashed"
    # The module's reports begin with the share, or say that it has the ring. Stalls are logged only on request.
    complaints=$(grep -rIh 'tevring: [^[]' "$scratch/logs" | grep -vE 'goes to io_uring$|tevring: stall: ' || true)
    if [[ $SAMBA_SETUP == refused ]]; then
        [[ $complaints == *io_uring* ]] || fail "no log mentions the refused ring"
        complaints=$(grep -v io_uring <<<"$complaints" || true)
    fi
    [[ -z $complaints ]] || fail "$complaints"
}
