# shellcheck shell=bash
# sssd, with its users in an LDAP server that it reaches over TLS.

: "${scratch:?}" "${network:?}"

backend=/usr/libexec/sssd/sssd_be
responder=/usr/libexec/sssd/sssd_nss
programs=(sssd "$backend" "$responder" /usr/libexec/sssd/sssd_pam)
base=dc=example,dc=test

entries() {
    local n
    printf '%s\n' "dn: $base" "objectClass: domain" "dc: example" ""
    for n in {1..200}; do
        printf '%s\n' "dn: uid=user$n,$base" "objectClass: account" "objectClass: posixAccount" \
            "uid: user$n" "cn: user$n" "uidNumber: $((5000 + n))" "gidNumber: 7000" \
            "homeDirectory: /home/user$n" "userPassword: password$n" ""
    done
    printf '%s\n' "dn: cn=group1,$base" "objectClass: posixGroup" "cn: group1" "gidNumber: 7001" \
        "memberUid: user1" "memberUid: user2"
}

start_slapd() {
    start server slapd -d 0 -f /etc/slapd.conf -h ldap:///
    eventually on server ldapsearch -x -H ldap://127.0.0.1 -b "$base" -s base
}

set_up_server() {
    boot server 1
    on server openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
        -subj /CN=server.example.test -keyout /run/key.pem -out /run/certificate.pem 2>/dev/null
    write server /etc/slapd.conf <<CONF
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile /run/certificate.pem
TLSCertificateKeyFile /run/key.pem
database mdb
suffix $base
directory /run
CONF
    entries | on server slapadd -q -f /etc/slapd.conf
    start_slapd
}

set_up_client() {
    boot client 2
    on server cat /run/certificate.pem | write client /etc/certificate.pem
    write client /etc/hosts <<<"$network.1 server.example.test"$'\n'"$network.2 client"
    printf '%s: files sss\n' passwd group | write client /etc/nsswitch.conf
    printf '%s required pam_sss.so\n' auth account | write client /etc/pam.d/test
    on client mkdir -p /var/lib/sss/{db,mc,pipes/private,pubconf/krb5.include.d}
    write client /etc/sssd/sssd.conf <<CONF
[sssd]
services = nss, pam
domains = example
[nss]
debug_level = 6
entry_negative_timeout = 0
# Every look-up is to reach the daemon.
memcache_timeout = 0
[pam]
pam_verbosity = 2
[domain/example]
debug_level = 6
id_provider = ldap
ldap_uri = ldap://server.example.test
ldap_search_base = $base
ldap_tls_cacert = /etc/certificate.pem
cache_credentials = true
CONF
    on client chmod 600 /etc/sssd/sssd.conf
}

finds_user() {
    prints "user$1:*:$((5000 + $1)):7000:user$1:/home/user$1:" on client getent -s sss passwd "user$1"
}

misses_user() {
    fails_with 2 "" on client getent -s sss passwd "user$1"
}

# log_in USER PASSWORD
log_in() {
    on client pamtester test "$1" authenticate acct_mgmt <<<"$2" 2>&1
}

start_sssd() {
    start client sssd --daemon --logger=files
    eventually finds_user 1
    eventually mentions "successfully authenticated" log_in user1 password1
}

stop_sssd() {
    kill -TERM "$(main_pid client sssd)"
    eventually stopped client "${programs[@]}"
}

# SIGUSR2 spares the wait for sssd's next try.
finds_user_once_online() {
    kill -USR2 "$(main_pid client sssd)"
    sleep 0.5
    finds_user "$1"
}

sssd_starts() {
    set_up_server
    set_up_client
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
