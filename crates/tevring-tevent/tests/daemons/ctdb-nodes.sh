# shellcheck shell=bash
# Three ctdb nodes, with Debian's own event scripts. One folder stands in for a cluster file system.

: "${scratch:?}" "${network:?}"

nodes=(node0 node1 node2)
cluster_fs=/var/lib/cluster
ctdb_programs=(ctdbd /usr/libexec/ctdb/ctdb-eventd)

address_of() {
    echo "$network.$((${1#node} + 1))"
}

next_node() {
    echo "node$(((${1#node} + 1) % 3))"
}

leader() {
    local number
    number=$(on "$1" ctdb leader) && echo "node$number"
}

boot_node() {
    local node script
    boot "$1" $((${1#node} + 1))
    mkdir -p "$scratch/cluster"
    on "$1" mkdir -p "$cluster_fs" /var/lib/ctdb/{volatile,persistent,state}
    on "$1" mount --bind "$scratch/cluster" "$cluster_fs"
    for script in 00.ctdb 01.reclock 10.interface; do
        on "$1" ln -sf "/usr/share/ctdb/events/legacy/$script.script" /etc/ctdb/events/legacy
    done
    for node in "${nodes[@]}"; do address_of "$node"; done | write "$1" /etc/ctdb/nodes
    write "$1" /etc/ctdb/public_addresses </dev/null
    write "$1" /etc/ctdb/script.options </dev/null
    # Sooner than by default, yet not so soon that a busy machine loses a node.
    write "$1" /etc/ctdb/ctdb.tunables <<CONF
KeepaliveInterval=2
RerecoveryTimeout=2
RecoveryBanPeriod=10
CONF
    # Real-time priority would let a loop that spins starve the host.
    write "$1" /etc/ctdb/ctdb.conf <<CONF
[logging]
    location = file:/var/log/ctdb/log.ctdb
[cluster]
    cluster lock = $cluster_fs/lock
[legacy]
    realtime scheduling = false
CONF
}

# sees_healthy NODE COUNT: that many are well and share the databases, and no recovery is under way.
sees_healthy() {
    local status
    status=$(on "$1" ctdb status) || return
    echo "$status"
    [[ $(grep -c '^pnn:.* OK' <<<"$status") == "$2" && $status == *"Size:$2"*"mode:NORMAL"* ]] &&
        [[ $status == *Leader:[0-9]* ]] && on "$1" ctdb runstate running
}

all_are_healthy() {
    sees_healthy node0 3 && sees_healthy node1 3 && sees_healthy node2 3
}

# shut_down_ctdb NODE
shut_down_ctdb() {
    on "$1" ctdb shutdown
    eventually stopped "$1" "${ctdb_programs[@]}"
}
