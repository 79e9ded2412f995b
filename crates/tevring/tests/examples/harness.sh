# shellcheck shell=bash disable=SC2034,SC2154 # run.sh and the checks share these variables.
# What the checks have in common. Each runs in a subshell, in a folder of its own.

readonly SKIPPED=77 HANG_SECONDS=60

fail() {
    echo "$*" >&2
    exit 1
}

skip() {
    echo "$*"
    exit "$SKIPPED"
}

# expect WHAT WANTED GOT
expect() {
    [[ $3 == "$2" ]] || fail "$1: wanted '$2', got '$3'"
}

bounded() {
    timeout --kill-after=5 "$HANG_SECONDS" "$@"
}

# eventually WHAT COMMAND...: waits for COMMAND to succeed.
eventually() {
    local deadline=$((SECONDS + HANG_SECONDS))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "gave up waiting until $1"
        sleep 0.02
    done
}

# run_check SETUP CHECK
run_check() {
    set -e
    setup=$1 launcher=() servers=() examples=$PWD/$examples
    export TEVRING_BACKEND=$setup
    if [[ $setup == refused ]]; then
        TEVRING_BACKEND=auto launcher=("$PWD/target/samba/refuse-io-uring")
    elif [[ $setup == io_uring && $(target/debug/tevring probe --json) != *'"usable": true'* ]]; then
        skip "io_uring is not usable here"
    fi
    trap 'kill -KILL "${servers[@]}" 2>/dev/null || true' EXIT
    cd "$(mktemp -d "$scratch/check.XXXXXX")"
    "$2"
}

# example NAME ARG...: runs it to its end.
example() {
    bounded "${launcher[@]}" "$examples/$1" "${@:2}"
}

# refuses STATUS MESSAGE NAME ARG...: the example fails, and says why.
refuses() {
    local status=0
    example "${@:3}" 2>complaint || status=$?
    expect "the status of ${*:3}" "$1" "$status"
    grep -qF -- "$2" complaint || fail "${*:3}: wanted '$2', got '$(<complaint)'"
}

# serve NAME ARG...: starts a server on a free port, and sets $pid and $address.
serve() {
    local banner=banner.${#servers[@]} line
    mkfifo "$banner"
    "${launcher[@]}" "$examples/$1" 127.0.0.1:0 "${@:2}" >"$banner" &
    pid=$!
    servers+=("$pid")
    read -r -t "$HANG_SECONDS" line <"$banner" || fail "$1 printed no address"
    address=${line#listening on }
}

# holds PATTERN: the last server has a descriptor whose target matches.
holds() {
    [[ -n $(find "/proc/$pid/fd" -lname "$1" 2>/dev/null) ]]
}
