# shellcheck shell=bash
# winbindd on a member of an Active Directory domain, whose controller runs in the same setup.

: "${network:?}"

password=Test-password-1

# Both machines ask the controller's DNS server.
boot_in_domain() {
    boot "$1" "$2"
    write "$1" /etc/resolv.conf <<<"nameserver $network.1"
    printf '%s\n' "passwd: files winbind" "group: files winbind" "hosts: files dns" |
        write "$1" /etc/nsswitch.conf
    write "$1" /etc/krb5.conf <<CONF
[libdefaults]
    default_realm = EXAMPLE.TEST
    dns_lookup_kdc = true
    rdns = false
CONF
}

# Runs a talkative command, and keeps its output with the logs.
logged() {
    on "$@" >>"${scratch:?}/logs/$1/commands.out" 2>&1
}

start_controller() {
    start dc samba --foreground --no-process-group
    eventually mentions "LDAP server name: dc.example.test" on member net ads info
    # That answer comes over UDP, before the LDAP server has made its keys and listens.
    eventually mentions "sAMAccountName: user1" \
        on member net ads search -U "user1%$password" "(sAMAccountName=user1)" sAMAccountName
    eventually on member smbclient //dc.example.test/netlogon -U "user1%$password" -c ls
}

stop_controller() {
    kill -TERM "$(main_pid dc samba)"
    eventually stopped dc samba smbd winbindd
}

a_domain_controller_starts() {
    boot_in_domain dc 1
    boot_in_domain member 2
    # xattr_tdb, because not every kernel's tmpfs keeps attributes.
    # No forwarder, because the default is resolv.conf's server: the controller itself.
    logged dc samba-tool domain provision --realm=EXAMPLE.TEST --domain=EXAMPLE --server-role=dc \
        --host-ip="$network.1" --adminpass="$password" --option="dns forwarder =" \
        --option="vfs objects = dfs_samba4 acl_xattr xattr_tdb" \
        --option="server services = -dnsupdate -kcc -drepl -nbt -ntp_signd" \
        --option="prefork children = 1" --option="tls enabled = no" --option="max log size = 0"
    logged dc samba-tool user create user1 "$password"
    logged dc samba-tool group add group1
    logged dc samba-tool group addmembers group1 user1
    write member /etc/samba/smb.conf <<CONF
[global]
    security = ads
    realm = EXAMPLE.TEST
    workgroup = EXAMPLE
    disable netbios = yes
    max log size = 0
    idmap config * : range = 3000-7999
    idmap config EXAMPLE : backend = rid
    idmap config EXAMPLE : range = 10000-99999
    winbind use default domain = yes
    winbind expand groups = 1
    winbind reconnect delay = 2
CONF
    start_controller
}

a_member_joins_the_domain() {
    on member mkdir -p /var/lib/samba/private
    logged member net ads join --no-dns-updates -U "Administrator%$password"
    start member winbindd --foreground --no-process-group
    eventually on member wbinfo --ping-dc
    mentions succeeded on member wbinfo --check-secret
}

every_process_loads_the_library() {
    runs_on "$SAMBA_SETUP" dc samba smbd winbindd
    runs_on "$SAMBA_SETUP" member winbindd
}

users_and_groups_are_listed() {
    mentions user1 on member wbinfo --domain-users
    mentions group1 on member wbinfo --domain-groups
}

names_sids_and_ids_agree() {
    local sid uid
    sid=$(on member wbinfo --name-to-sid user1)
    sid=${sid%% *}
    uid=$((10000 + ${sid##*-}))
    prints 'EXAMPLE\user1 1' on member wbinfo --sid-to-name "$sid"
    prints "$uid" on member wbinfo --sid-to-uid "$sid"
    prints "$sid" on member wbinfo --uid-to-sid "$uid"
    mentions "user1:*:$uid:10513:" on member getent passwd user1
    mentions :user1 on member getent group group1
    fails_with 1 "Could not lookup name" on member wbinfo --name-to-sid user2
}

# log_in PASSWORD: each try reaches the controller.
log_in() {
    on member wbinfo --authenticate "user1%$1"
}

only_the_right_password_is_accepted() {
    mentions "challenge/response password authentication succeeded" log_in "$password"
    fails_with 1 NT_STATUS_WRONG_PASSWORD log_in wrong
    mentions succeeded on member wbinfo --krb5ccname=FILE:/run/ticket --krb5auth "user1%$password"
    fails_with 1 NT_STATUS_LOGON_FAILURE on member wbinfo --krb5auth user1%wrong
    mentions group1 on member id user1
}

log_in_five_times() {
    for _ in {1..5}; do mentions succeeded log_in "$password"; done
}

eight_clients_log_in_at_once() {
    side_by_side log_in_five_times {1..8}
}

winbindd_outlasts_a_restart_of_the_controller() {
    stop_controller
    fails_with 1 "failed" on member wbinfo --ping-dc
    start_controller
    eventually log_in "$password"
}

both_stop_cleanly() {
    kill -TERM "$(main_pid member winbindd)"
    eventually stopped member winbindd
    stop_controller
}

step a_domain_controller_starts
step a_member_joins_the_domain
step every_process_loads_the_library
step users_and_groups_are_listed
step names_sids_and_ids_agree
step only_the_right_password_is_accepted
step eight_clients_log_in_at_once
step winbindd_outlasts_a_restart_of_the_controller
step both_stop_cleanly
