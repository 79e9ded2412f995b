# shellcheck shell=bash
# Steps and assertions. Each step builds on the last, so the first failure ends the suite.

patience=${PATIENCE:-120}
current_step="setting up"

fail() {
    echo "FAILED  $current_step: $*" >&2
    exit 1
}

# Ends a suite that cannot run here. run.sh prints the reason.
skip() {
    echo "$*"
    exit 77
}

# Subshells inherit the trap, but their failure is for their caller to judge.
trap '((BASH_SUBSHELL > 0)) || fail "status $? at ${BASH_SOURCE[0]##*/}:$LINENO"' ERR
trap 'fail "stopped, or out of time"' TERM INT

# step FUNCTION [ARG...]
step() {
    current_step=$*
    "$@"
    echo "ok      $* ($SECONDS s)"
}

# eventually COMMAND...: retries until it succeeds. `set -e` has no effect in COMMAND.
eventually() {
    local deadline=$((SECONDS + patience)) output
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"$'\n'"$output"
        sleep 0.2
    done
}

# prints TEXT COMMAND...: it succeeds, and that is its whole output.
prints() {
    local output
    output=$("${@:2}") && [[ $output == "$1" ]] && return
    echo "${*:2}: expected '$1', got '$output'" >&2
    return 1
}

# mentions TEXT COMMAND...: it succeeds, and its output holds that.
mentions() {
    local output
    output=$("${@:2}") && [[ $output == *"$1"* ]] && return
    echo "${*:2}: expected success and '$1', got '$output'" >&2
    return 1
}

# fails_with STATUS TEXT COMMAND...: a hang or a crash is not the failure that is wanted.
fails_with() {
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output == *"$2"* ]] && return
    echo "${*:3}: expected status $1 and '$2', got $status and '$output'" >&2
    return 1
}

# side_by_side FUNCTION ARG...: calls it with each ARG at once. All must succeed.
side_by_side() {
    local argument job jobs=()
    for argument in "${@:2}"; do
        "$1" "$argument" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || fail "$1 failed"
    done
}
