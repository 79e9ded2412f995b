# shellcheck shell=bash
# Source this for a scratch folder, $scratch, and the words that the checks are written in.

scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT

# A caller's `make test PREFIX=...` must not send an installation out of the scratch folder.
unset MAKEFLAGS MAKEOVERRIDES MFLAGS MAKELEVEL
unset DESTDIR PREFIX LIBDIR INCLUDEDIR PKGCONFIGDIR DATADIR MANDIR ZSHDIR VFSDIR
unset LD_LIBRARY_PATH "${!TEVRING_@}"

fail() {
    echo "${0##*/}: ${current:-}: $*" >&2
    exit 1
}

# check FUNCTION...: the first one that fails ends the script.
check() {
    for current in "$@"; do
        "$current"
        echo "ok: ${current//_/ }"
    done
}

# quietly COMMAND...: keeps its output in $output, and fails if it does.
quietly() {
    output=$("$@" 2>&1) || fail "$* ended with status $?:"$'\n'"$output"
}

# prints TEXT COMMAND...
prints() {
    quietly "${@:2}"
    [[ $output == *"$1"* ]] || fail "${*:2} did not print '$1':"$'\n'"$output"
}

# refuses TEXT COMMAND...: the command must fail, and say TEXT.
refuses() {
    ! output=$("${@:2}" 2>&1) || fail "${*:2} succeeded"
    [[ $output == *"$1"* ]] || fail "${*:2} did not say '$1':"$'\n'"$output"
}

# same EXPECTED ACTUAL
same() {
    diff <(echo "$1") <(echo "$2") >&2 || fail "expected the lines marked <, and got those marked >"
}

# Lists all but the folders below a folder, each with its mode.
files_in() {
    find "$1" ! -type d -printf '%P %m\n' | LC_ALL=C sort
}
