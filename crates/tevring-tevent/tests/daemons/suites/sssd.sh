# shellcheck shell=bash
# sssd, with its users in an LDAP server that it reaches over TLS.

# shellcheck source=crates/tevring-tevent/tests/daemons/sssd-machines.sh
source "${daemons:?}/sssd-machines.sh"

: "${scratch:?}"

# log_in USER PASSWORD
log_in() {
    on client pamtester test "$1" authenticate acct_mgmt <<<"$2" 2>&1
}

start_sssd() {
    start client sssd --daemon --logger=files
    eventually finds_user 1
    eventually mentions "successfully authenticated" log_in user1 password1
}

sssd_starts() {
    set_up_server
    set_up_client ldap
    start_sssd
}

every_process_loads_the_library() {
    runs_on "$SAMBA_SETUP" client "${programs[@]}"
}

users_and_groups_are_found() {
    finds_user 2
    mentions user3: on client getent -s sss passwd 5003
    prints "group1:*:7001:user1,user2" sorted_group group1
    prints "7000 7001" on client id -G user2
    misses_user 999
}

sorted_group() {
    local line
    line=$(on client getent -s sss group "$1") || return
    echo "${line%:*}:$(tr , '\n' <<<"${line##*:}" | sort | paste -sd ,)"
}

find_ten_users() {
    local n
    for n in {0..9}; do finds_user "$1$n"; done
}

eight_clients_look_up_at_once() {
    side_by_side find_ten_users {1..8}
}

only_the_right_password_is_accepted() {
    mentions "successfully authenticated" log_in user2 password2
    fails_with 1 "Authentication failure" log_in user2 password1
}

# sssd numbers its requests with tevent's tags and trace callbacks.
the_logs_follow_requests() {
    grep -q 'RID#[1-9]' "$scratch/logs/client/sssd/sssd_example.log"
    grep -q 'CID#[1-9]' "$scratch/logs/client/sssd/sssd_nss.log"
}

sighup_reopens_the_logs() {
    local log=$scratch/logs/client/sssd/sssd_example.log
    mv "$log" "$log.1"
    kill -HUP "$(main_pid client sssd)"
    eventually test -e "$log"
}

a_hung_server_times_out() {
    local slapd
    slapd=$(main_pid server slapd)
    kill -STOP "$slapd"
    misses_user 101
    kill -CONT "$slapd"
    eventually finds_user_once_online 101
}

# After a restart only the cache on disk can answer.
the_cache_serves_while_the_server_is_down() {
    kill -TERM "$(main_pid server slapd)"
    eventually stopped server slapd
    stop_sssd
    start_sssd
    prints "7000 7001" on client id -G user2
    mentions "cached credentials" log_in user2 password2
    fails_with 1 "pamtester: " log_in user2 password1
    fails_with 1 "pamtester: " log_in user3 password3
    misses_user 102
}

sssd_goes_back_online() {
    start_slapd
    eventually finds_user_once_online 102
    eventually mentions "successfully authenticated" log_in user3 password3
}

killed_children_are_restarted() {
    kill -KILL "$(main_pid client "$responder")"
    eventually finds_user 103
    kill -KILL "$(main_pid client "$backend")"
    eventually finds_user 104
    every_process_loads_the_library
}

# The watchdog ends a process whose loop has not run its timer for 30 seconds.
sssd_stops_cleanly() {
    stop_sssd
    ! grep -r WATCHDOG "$scratch/logs" || fail "a loop stalled"
}

step sssd_starts
step every_process_loads_the_library
step users_and_groups_are_found
step eight_clients_look_up_at_once
step only_the_right_password_is_accepted
step the_logs_follow_requests
step sighup_reopens_the_logs
step a_hung_server_times_out
step the_cache_serves_while_the_server_is_down
step sssd_goes_back_online
step killed_children_are_restarted
step sssd_stops_cleanly
