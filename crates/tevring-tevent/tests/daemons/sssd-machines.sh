# shellcheck shell=bash
# An LDAP server with 200 users, and a client whose sssd looks them up there.

: "${network:?}"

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
    start server slapd -d 0 -f /etc/slapd.conf -h 'ldap:/// ldaps:///'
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

# set_up_client SCHEME [SETTING...]: the settings are the domain's.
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
ldap_uri = $1://server.example.test
ldap_search_base = $base
ldap_tls_cacert = /etc/certificate.pem
cache_credentials = true
$(printf '%s\n' "${@:2}")
CONF
    on client chmod 600 /etc/sssd/sssd.conf
}

finds_user() {
    prints "user$1:*:$((5000 + $1)):7000:user$1:/home/user$1:" on client getent -s sss passwd "user$1"
}

misses_user() {
    fails_with 2 "" on client getent -s sss passwd "user$1"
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
