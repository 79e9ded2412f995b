#!/usr/bin/env bash
# Runs a command against a private, throw-away smbd on 127.0.0.1.
#
#   with-smbd.sh COMMAND [ARG...]
#
# smbd and COMMAND both inherit the environment, so LD_LIBRARY_PATH decides
# which libtevent.so.0 they load.
#
# Optional inputs:
#   SMB_EXTRA_GLOBAL  more smb.conf lines for [global]
#   SMB_EXTRA_SHARE   more lines for the share; may open further sections
#   SMB_MODULE        a VFS module's file, for "vfs objects" to name
#   SMB_KEEP=1        keep the temporary directory, logs included
#
# Given to COMMAND:
#   SMB_CONF   configuration file (also SMB_CONF_PATH, which Samba tools read)
#   SMB_PORT   TCP port
#   SMB_SHARE  //127.0.0.1/share
#   SMB_AUTH   user%password, for -U
#   SMB_PID    process id of the listening smbd
#   SMB_DIR    the temporary directory; holds share/ and log/
#
# Exits with COMMAND's status, or 125 if smbd did not start, crashed or would not stop.
#
# shellcheck disable=SC2317  # The traps call what looks unreachable.
set -euo pipefail
# shellcheck source=scripts/samba-env.sh
source "$(dirname "$0")/../../../../scripts/samba-env.sh"

die() {
    echo "with-smbd: $*" >&2
    exit 125
}

(($#)) || die "usage: with-smbd.sh COMMAND [ARG...]"
for tool in smbd pdbedit ps; do
    command -v "$tool" >/dev/null || die "$tool is missing; run scripts/fetch-samba.sh"
done

# The name is short because Unix socket paths below it are limited to 107 bytes.
dir=$(mktemp -d "${TMPDIR:-/tmp}/smbd.XXXXXX") || die "cannot make a directory"
conf=$dir/smb.conf
smbd_pid=
command_pid=

running() {
    local state
    state=$(ps -o stat= -p "$1") && [[ $state != Z* ]]
}

# smbd leads a session that holds all its children. Helpers it starts on demand
# lead their own sessions and leave a pid file in our directory.
server_pids() {
    local sessions=$smbd_pid file pid
    for file in "$dir"/pid/*.pid; do
        pid=$(tr -dc 0-9 2>/dev/null <"$file") || continue
        if grep -qsaF "$conf" "/proc/$pid/cmdline"; then
            sessions+=,$pid
        fi
    done
    ps -o pid=,stat= -p "$smbd_pid" -s "$sessions" | awk '$2 !~ /^Z/ { print $1 }'
}

stop_server() {
    local pids pid try=0 stuck=0
    pids=$(server_pids)
    [[ -n $pids ]] || return 0
    # shellcheck disable=SC2086
    kill -TERM $pids 2>/dev/null
    for pid in $pids; do
        while running "$pid" && ((try++ < 400)); do sleep 0.05; done
        if running "$pid"; then
            echo "with-smbd: process $pid ignored SIGTERM, killing it" >&2
            kill -KILL "$pid"
            stuck=1
        fi
    done
    return "$stuck"
}

cleanup() {
    local status=$?
    set +e
    trap '' INT TERM HUP
    [[ -z $command_pid ]] || kill -TERM "$command_pid" 2>/dev/null
    [[ -z $smbd_pid ]] || stop_server || status=125
    # A crashed connection process need not fail the client, so the log decides.
    grep -rIhE -A 25 -m 1 'PANIC|INTERNAL ERROR|panicked at' "$dir/log" >&2 && status=125
    if [[ ${SMB_KEEP:-0} == 1 ]]; then
        echo "with-smbd: kept $dir" >&2
    else
        rm -rf "$dir"
    fi
    exit "$status"
}
trap cleanup EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# The Samba user borrows an existing Unix account. Under root that is "daemon",
# which makes smbd switch credentials the way it does in production. ("nobody"
# would be mapped to the guest.)
if ((EUID == 0)); then account=daemon; else account=$(id -un); fi
password=$(od -An -N12 -tx1 /dev/urandom | tr -dc 0-9a-f)

chmod 711 "$dir"
mkdir -m 755 "$dir"/{state,cache,lock,pid,log,ncalrpc,winbindd}
mkdir -m 700 "$dir"/{private,share}
chown "$account" "$dir/share"
echo "$account = tester" >"$dir/users.map"

[[ -z ${SMB_MODULE:-} ]] || add_vfs_module "$(realpath "$SMB_MODULE")" "$dir/modules"

write_conf() {
    cat >"$conf" <<CONF
[global]
    server role = standalone server
    netbios name = LOOPTEST
    interfaces = 127.0.0.1/8
    bind interfaces only = yes
    smb ports = $port
    disable netbios = yes
    multicast dns register = no
    name resolve order = host
    client use kerberos = off
    load printers = no
    disable spoolss = yes
    printing = bsd
    printcap name = /dev/null
    usershare max shares = 0
    # Only named pipes need these helpers, and they create logs in the system's log directory.
    rpc start on demand helpers = no
    state directory = $dir/state
    cache directory = $dir/cache
    lock directory = $dir/lock
    pid directory = $dir/pid
    private dir = $dir/private
    binddns dir = $dir/private
    ncalrpc dir = $dir/ncalrpc
    winbindd socket directory = $dir/winbindd
    log file = $dir/log/samba.log
    logging = file
    # Rotation would lose the report of a crash.
    max log size = 0
    preload modules = $SAMBA_PRELOAD
    passdb backend = tdbsam:$dir/private/passdb.tdb
    username map = $dir/users.map
${SMB_EXTRA_GLOBAL:-}

[share]
    path = $dir/share
    read only = no
    ea support = yes
    store dos attributes = yes
    vfs objects = acl_xattr streams_xattr
${SMB_EXTRA_SHARE:-}
CONF
}

# Look the port up in the kernel's table: probing it could reach someone else's server.
listening() {
    grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$port") [0:]* 0A " /proc/net/tcp /proc/net/tcp6
}

# True once the socket listening on our port is one that smbd holds.
ready() {
    local inode
    inode=$(awk -v port="$(printf :%04X "$port")" \
        '$4 == "0A" && substr($2, 9) == port { print $10; exit }' /proc/net/tcp)
    [[ -n $inode && $(readlink "/proc/$smbd_pid"/fd/* 2>/dev/null) == *"socket:[$inode]"* ]]
}

# Stay below the range the kernel uses for outgoing connections.
while port=$((20000 + RANDOM % 12000)); listening; do :; done
write_conf

printf '%s\n%s\n' "$password" "$password" |
    pdbedit --configfile="$conf" --create --password-from-stdin --user="$account" \
        >"$dir/log/pdbedit.out" 2>&1 ||
    die "cannot add the test user: $(cat "$dir/log/pdbedit.out")"

# No --no-process-group: smbd signals its whole process group when it exits.
smbd --foreground --configfile="$conf" --log-basename="$dir/log" \
    </dev/null >"$dir/log/smbd.out" 2>&1 &
smbd_pid=$!

deadline=$((SECONDS + 30))
until ready; do
    if ! running "$smbd_pid" || ((SECONDS >= deadline)); then
        tail -n 20 "$dir"/log/*.* >&2
        die "smbd did not start listening on port $port"
    fi
    sleep 0.05
done

export SMB_CONF=$conf SMB_CONF_PATH=$conf SMB_PORT=$port SMB_PID=$smbd_pid SMB_DIR=$dir
export SMB_SHARE=//127.0.0.1/share SMB_AUTH=tester%$password

# Run it in the background so that the traps above fire without delay.
"$@" <&0 &
command_pid=$!
status=0
wait "$command_pid" || status=$?
command_pid=
exit "$status"
