#!/usr/bin/env bash
# Fetches a file from examples/send_file.c on every back end, and compares checksums.
#
#   send-file.sh SEND_FILE REFUSE_IO_URING
set -euo pipefail

example=${1:?usage: send-file.sh SEND_FILE REFUSE_IO_URING}
refuse_io_uring=${2:?usage: send-file.sh SEND_FILE REFUSE_IO_URING}
folder=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -r "$folder"' EXIT

fail() {
    echo "send_file: $*" >&2
    cat "$folder/errors" >&2
    exit 1
}

# Larger than a socket's buffers, and not a whole number of chunks.
head -c 20000003 /dev/urandom >"$folder/file"
wanted=$(sha256sum <"$folder/file")
mkfifo "$folder/greeting"

# check SETUP BACK_ENDS COMMAND...: the example must name a back end that matches the pattern.
check() {
    local port backend stalled
    timeout --foreground --kill-after 5 60 "${@:3}" "$example" "$folder/file" >"$folder/greeting" 2>"$folder/errors" &
    server=$!
    read -r _ _ _ port _ backend <"$folder/greeting" || fail "$1: it did not start"
    [[ $backend =~ ^($2)$ ]] || fail "$1: it runs on $backend"

    # One client never reads and one hangs up early. Neither may hold up the third.
    exec {stalled}<"/dev/tcp/127.0.0.1/$port"
    head -c 1000 <"/dev/tcp/127.0.0.1/$port" >/dev/null
    [[ $(sha256sum <"/dev/tcp/127.0.0.1/$port") == "$wanted" ]] || fail "$1: the checksum differs"

    kill "$server"
    wait "$server" || fail "$1: it exited with status $?"
    server=
    exec {stalled}<&-
    echo "send_file: $1: the checksum agrees, on $backend"
}

check standard 'io_uring|epoll' env -u TEVRING_BACKEND
check io_uring 'io_uring|epoll' env TEVRING_BACKEND=io_uring
check epoll epoll env TEVRING_BACKEND=epoll
check poll poll env TEVRING_BACKEND=poll
check refused epoll env -u TEVRING_BACKEND "$refuse_io_uring"
