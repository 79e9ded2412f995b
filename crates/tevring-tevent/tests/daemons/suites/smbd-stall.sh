# shellcheck shell=bash
# smbd on a disk that hangs: the stall log, top and the trace name the handler.

# shellcheck source=crates/tevring-tevent/tests/daemons/stalls.sh
source "${daemons:?}/stalls.sh"

export TEVRING_STATS_DIR=/run/records
user=5001
# The main process, notifyd and cleanupd.
without_clients=3

smb() {
    on server smbclient //127.0.0.1/share -U user1%password1 "$@"
}

reads_the_file() {
    prints contents smb --stderr -c 'get disk/file -' 2>>"$scratch/logs/server/smbclient.out"
}

as_user() {
    on server setpriv --reuid "$user" --regid "$user" --clear-groups "$@"
}

smbd_count_is() {
    [[ $(pids server smbd | wc -l) == "$1" ]]
}

a_share_is_on_a_disk_that_can_hang() {
    local said=$scratch/logs/server/slow-disk.out
    install "$repository/target/daemons/slow-disk" /usr/bin
    boot server 1
    on server mkdir -p /var/lib/samba/private /var/share/disk
    start server slow-disk /var/share/disk
    eventually test -s "$said"
    [[ $(<"$said") == mounted ]] || skip "FUSE is unusable here: $(<"$said")"
    disk=$(main_pid server slow-disk)
}

smbd_starts() {
    on server mkdir -m 1777 "$TEVRING_STATS_DIR"
    on server useradd --uid "$user" --non-unique --no-log-init --no-user-group --no-create-home user1
    write server /etc/samba/smb.conf <<CONF
[global]
    disable netbios = yes
    load printers = no
    disable spoolss = yes
[share]
    path = /var/share
CONF
    printf '%s\n' password1 password1 | on server smbpasswd -s -a user1 >/dev/null
    start_watched server smbd --daemon
    eventually reads_the_file
    runs_on "$SAMBA_SETUP" server smbd
    eventually smbd_count_is "$without_clients"
}

top_shows_every_child() {
    for _ in 1 2 3; do
        start server smbclient //127.0.0.1/share -U user1%password1 -c 'notify /'
    done
    eventually prints 3 connections
    eventually smbd_count_is $((without_clients + 3))
    eventually top_shows_all server smbd
}

connections() {
    on server smbstatus --shares | grep -c '^share '
}

children_that_end_in_good_order_leave_no_file() {
    local client
    for _ in {1..10}; do reads_the_file; done
    for client in $(pids server smbclient); do kill -TERM "$client"; done
    eventually smbd_count_is "$without_clients"
    eventually prints "$(own_pids server smbd)" publishers server "$TEVRING_STATS_DIR"
}

newest_smbd() {
    pids server smbd | tail -n 1
}

# Sets `client`, `child`, its own number `pid`, and `handler`.
hang_a_client() {
    eventually smbd_count_is "$without_clients"
    kill -STOP "$disk"
    reads_the_file &
    client=$!
    eventually smbd_count_is $((without_clients + 1))
    child=$(newest_smbd)
    pid=$(own_pid "$child")
    eventually hangs_as_the_user
    handler=$(hung_handler server "$pid")
}

# On a busy machine the log-in may take a second too, but as root.
hangs_as_the_user() {
    grep -qE "^Uid:\s+$user\s+$user\s+0\s+$user" "/proc/$child/status" && hung_handler server "$pid"
}

top_names_the_handler_while_it_hangs() {
    hang_a_client
    [[ $handler == "smbd_smb2_connection_handler at "*/smb2_server.c:* ]] || fail "top names $handler"
    table_names server "$pid" "$handler"
}

the_clients_user_cannot_read_the_figures() {
    local record
    record=$(on server find "$TEVRING_STATS_DIR" -name "$pid.*")
    prints $'0 700\n0 600' on server stat --format '%u %a' "${record%/*}" "$record"
    prints tevring-0 as_user ls "$TEVRING_STATS_DIR"
    fails_with 1 "Permission denied" as_user cat "$record"
    fails_with 1 "no process that you can read" as_user tevring top --once
    fails_with 1 "process $pid" as_user tevring trace "$pid"
}

the_log_names_it_once_the_disk_answers() {
    kill -CONT "$disk"
    wait "$client"
    eventually log_names "$scratch/logs/server/samba/log.smbd" "$pid" "$handler"
}

the_trace_names_it_after_a_kill() {
    hang_a_client
    kill -KILL "$child"
    eventually test ! -e "/proc/$child"
    kill -CONT "$disk"
    ! wait "$client" || fail "the client was served"
    # The next child must leave the record alone.
    reads_the_file
    trace_names server "$pid" "$handler"
}

# notifyd and cleanupd end without running exit's handlers, so theirs may stay.
the_killed_childs_file_outlasts_smbd_and_its_own_does_not() {
    local main left
    main=$(own_pid "$(main_pid server smbd)")
    kill -TERM "$(main_pid server smbd)"
    eventually stopped server smbd
    left=$(publishers server "$TEVRING_STATS_DIR")
    grep -qx "$pid" <<<"$left"
    ! grep -qx "$main" <<<"$left" || fail "smbd has left its file"
}

step a_share_is_on_a_disk_that_can_hang
step smbd_starts
step top_shows_every_child
step children_that_end_in_good_order_leave_no_file
step top_names_the_handler_while_it_hangs
step the_clients_user_cannot_read_the_figures
step the_log_names_it_once_the_disk_answers
step the_trace_names_it_after_a_kill
step the_killed_childs_file_outlasts_smbd_and_its_own_does_not
