# shellcheck shell=bash
# sssd with an LDAP server that hangs. Its TLS handshake blocks, until its own watchdog ends it.

# shellcheck source=crates/tevring-tevent/tests/daemons/stalls.sh
source "${daemons:?}/stalls.sh"
# shellcheck source=crates/tevring-tevent/tests/daemons/sssd-machines.sh
source "$daemons/sssd-machines.sh"

# The records go to the usual place, which is the machine's own.
unset TEVRING_STATS_DIR

# start_sssd SECONDS USER: the watchdog ends the back end after three such periods. The user
# must not be in the cache, so that finding it shows a connection.
start_sssd() {
    on client sed -i "s/^timeout = .*/timeout = $1/" /etc/sssd/sssd.conf
    start_watched client sssd --daemon --logger=files
    eventually finds_user "$2"
    child=$(main_pid client "$backend")
    pid=$(own_pid "$child")
}

sssd_starts() {
    set_up_server
    set_up_client ldaps "timeout = 0" "ldap_network_timeout = 600" "ldap_opt_timeout = 600"
    slapd=$(main_pid server slapd)
    start_sssd 600 1
    runs_on "$SAMBA_SETUP" client "${programs[@]}"
    eventually top_shows_all client "${programs[@]}"
    # The process that puts sssd in the background ends with _exit, which removes nothing.
    eventually prints 1 from_top client '.ended | length'
    launcher=$(from_top client '.ended[].pid')
}

from_backend() {
    from_top client ".processes[] | select(.pid == $pid) | $1" "$pid"
}

ldbs_contexts_share_one_record() {
    local calls='[.threads[].handlers[] | select(.name == "ldb_kv_callback").calls] | add'
    local before size n
    before=$(from_backend "$calls")
    size=$(on client du --summarize /dev/shm)
    for n in {10..39}; do finds_user "$n"; done
    (($(from_backend "$calls") - before >= 100)) || fail "ldb has made too few calls to tell"
    prints "$size" on client du --summarize /dev/shm
    prints "$launcher"$'\n'"$(own_pids client "${programs[@]}")" publishers client /dev/shm
    eventually prints 1 from_backend '[.threads[].loops[]] | length'
}

# Going offline drops the connection, and the look-up after coming back makes another.
reconnects_and_hangs() {
    hung_handler client "$pid" && return
    kill -USR1 "$(main_pid client sssd)"
    sleep 0.5
    kill -USR2 "$(main_pid client sssd)"
    sleep 0.5
    start client getent -s sss passwd user200
    sleep 1
    hung_handler client "$pid"
}

top_names_the_handler_while_it_hangs() {
    kill -STOP "$slapd"
    eventually reconnects_and_hangs
    handler=$(hung_handler client "$pid")
    [[ $handler == "sssd_async_connect_done at "*/sss_sockets.c:* ]] || fail "top names $handler"
    table_names client "$pid" "$handler"
}

syslog_names_it_once_the_server_answers() {
    kill -CONT "$slapd"
    eventually log_names "$scratch/logs/client/syslog" "$pid" "$handler"
    mentions "<28>sssd_be[$pid]: tevring: stall: " cat "$scratch/logs/client/syslog"
    eventually finds_user_once_online 101
}

its_processes_leave_no_file_when_it_stops() {
    stop_sssd
    prints "$launcher" publishers client /dev/shm
}

the_trace_names_it_after_the_watchdog_has_struck() {
    start_sssd 4 2
    kill -STOP "$slapd"
    eventually reconnects_and_hangs
    eventually test ! -e "/proc/$child"
    kill -CONT "$slapd"
    eventually grep -E "\[$pid\].*terminated by own WATCHDOG" "$scratch/logs/client/sssd/sssd.log"
    eventually finds_user_once_online 102
    trace_names client "$pid" "$handler"
}

step sssd_starts
step ldbs_contexts_share_one_record
step top_names_the_handler_while_it_hangs
step syslog_names_it_once_the_server_answers
step its_processes_leave_no_file_when_it_stops
step the_trace_names_it_after_the_watchdog_has_struck
