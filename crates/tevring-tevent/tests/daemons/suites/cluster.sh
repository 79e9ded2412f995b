# shellcheck shell=bash
# Clustered Samba with the VFS module: a client's data survives the loss of the node that it writes to.

# shellcheck source=crates/tevring-tevent/tests/daemons/ctdb-nodes.sh
source "${daemons:?}/ctdb-nodes.sh"

public=$network.100
writer=${repository:?}/target/debug/examples/write_blocks
block=8192
size=$((96 << 20))

# configure_smbd NODE MODULES
configure_smbd() {
    on "$1" useradd --uid 5001 --non-unique --no-log-init --no-user-group --no-create-home user1 2>/dev/null ||
        on "$1" id user1 >/dev/null
    on "$1" mkdir -p /var/lib/samba/private
    write "$1" /etc/samba/smb.conf <<CONF
[global]
    clustering = yes
    netbios name = CLUSTER
    disable netbios = yes
    load printers = no
    disable spoolss = yes
    map to guest = bad user
    log level = 1 vfs:3
    max log size = 0
    vfs objects = $2
[share]
    path = $cluster_fs/share
    read only = no
[copy]
    path = $cluster_fs/share
    read only = no
    guest ok = yes
CONF
}

# start_node NODE [PREFIX...]
start_node() {
    write "$1" /etc/ctdb/public_addresses <<<"$public/24 eth0"
    start "$1" "${@:2}" ctdbd
}

listens() {
    mentions :445 on "$1" ss --listening --tcp --numeric
}

# ctdb's script for this needs a service manager. start_smbd NODE [PREFIX...]
start_smbd() {
    start "$1" "${@:2}" smbd --foreground --no-process-group
    eventually listens "$1"
}

# smb ADDRESS [ARG...]: user1's password is in a database of the cluster.
smb() {
    on client smbclient "//$1/share" --stderr -U user1%password1 "${@:2}"
}

# fetch ADDRESS FILE
fetch() {
    smb "$1" -c "get $2 -" 2>>"$scratch/logs/client/smbclient.out"
}

checksum_through() {
    fetch "$@" | sha256sum
}

# Prints the node that has the public address on its interface.
holder() {
    local node
    for node in "$@"; do
        mentions " $public/" on "$node" ip address show dev eth0 2>/dev/null && echo "$node" && return
    done
    return 1
}

# module_served NODE SHARE COUNT: at least so many requests. It reports at each disconnect.
module_served() {
    local report="tevring: \[$2\] served \([0-9]*\) requests at once, handed off \([0-9]*\) "
    sed -n "s/.*$report.*/\1 \2/p" "$scratch/logs/$1/samba/log.smbd" |
        awk -v least="$3" '{ sum += $1 + $2 } END { print "served", sum + 0; exit sum < least }'
}

# Prints "START END" for each run of blocks that the writer saw acknowledged.
acknowledged_ranges() {
    sort -n acknowledged | awk '
        $1 != end { if (end) print start + 0, end; start = $1 }
        { end = $1 + $2 }
        END { print start + 0, end }'
}

three_nodes_serve_one_share() {
    local node
    cp "$repository/target/vfs/tevring.so" "/usr/lib/$(cc -print-multiarch)/samba/vfs"
    install -d -m 777 "$scratch/cluster/share"
    boot client 10
    write client /etc/samba/smb.conf </dev/null
    for node in "${nodes[@]}"; do
        boot_node "$node"
        configure_smbd "$node" "acl_xattr tevring"
    done
    for node in "${nodes[@]}"; do start_node "$node"; done
    eventually all_are_healthy
    printf '%s\n' password1 password1 | on node0 smbpasswd -s -a user1 >/dev/null
    for node in "${nodes[@]}"; do start_smbd "$node"; done
}

every_node_loads_the_library() {
    local node
    for node in "${nodes[@]}"; do
        runs_on "$SAMBA_SETUP" "$node" smbd "${ctdb_programs[@]}"
    done
}

each_node_reads_what_another_wrote() {
    local node
    for node in "${nodes[@]}"; do
        head -c 3M /dev/urandom >small
        smb "$(address_of "$node")" -c "put - $node" <small 2>>"$scratch/logs/client/smbclient.out"
        prints "$(sha256sum <small)" checksum_through "$(address_of "$(next_node "$node")")" "$node"
    done
}

the_module_serves_on_every_node() {
    local node
    for node in "${nodes[@]}"; do
        eventually module_served "$node" share 2
    done
}

an_open_file_is_guarded_on_every_node() {
    local commands client
    exec {commands}> >(smb "$(address_of node0)" >>"$scratch/logs/client/smbclient.out" 2>&1)
    client=$!
    echo "open node0" >&"$commands"
    eventually mentions node0 on node1 smbstatus --locks
    mentions NT_STATUS_SHARING_VIOLATION delete_through node2 node0
    exec {commands}>&-
    wait "$client"
}

# smbclient's status does not tell whether this worked.
delete_through() {
    smb "$(address_of "$1")" -c "del $2" 2>&1 || true
}

# The writer stalls when its pipe is full of reports, 40 MB ahead of us, so it cannot finish first.
a_node_dies_under_a_writing_client() {
    local line
    head -c "$size" /dev/urandom >original
    eventually holder "${nodes[@]}"
    lost=$(holder "${nodes[@]}")
    survivors=("$(next_node "$lost")" "$(next_node "$(next_node "$lost")")")
    exec {reports}< <(on client "$writer" "$public:445" copy large 0 "$block" <original 2>writer.out)
    writer_pid=$!
    for _ in {1..1000}; do
        read -r -u "$reports" line || fail "the writer ended early: $(<writer.out)"
        echo "$line"
    done >acknowledged
    power_off "$lost"
}

the_address_moves_and_the_client_is_told() {
    cat <&"$reports" >>acknowledged
    ! wait "$writer_pid" || fail "the copy was over before the node died"
    grep -q ConnectionReset writer.out || fail "the connection was not reset: $(<writer.out)"
    eventually sees_healthy "${survivors[0]}" 2
    heir=$(holder "${survivors[@]}")
}

every_acknowledged_byte_is_there() {
    local start end
    acknowledged_ranges >ranges
    fetch "$public" large >partial
    while read -r start end; do
        cmp --ignore-initial="$start" --bytes=$((end - start)) original partial
    done <ranges
    (($(stat --format=%s partial) < size)) || fail "nothing is left to copy"
}

the_copy_is_finished_through_the_same_address() {
    local start end node
    read -r start end <ranges
    ((start == 0)) || end=0
    tail -c "+$((end + 1))" original | on client "$writer" "$public:445" copy large "$end" "$block" >/dev/null
    eventually module_served "$heir" copy $(((size - end) / block))
    checksum=$(sha256sum <original)
    for node in "${survivors[@]}"; do
        prints "$checksum" checksum_through "$(address_of "$node")" large
    done
}

# rejoins SETUP MODULES [PREFIX...]
rejoins() {
    configure_smbd "$lost" "$2"
    start_node "$lost" "${@:3}"
    eventually all_are_healthy
    start_smbd "$lost" "${@:3}"
    runs_on "$1" "$lost" smbd "${ctdb_programs[@]}"
    prints "$checksum" checksum_through "$(address_of "$lost")" large
}

# The cluster is now mixed, as in the middle of a roll-out.
the_node_returns_as_plain_samba() {
    boot_node "$lost"
    rejoins stock acl_xattr env --unset=LD_LIBRARY_PATH
    each_node_reads_what_another_wrote
}

the_node_is_switched_over_while_the_others_serve() {
    kill -TERM "$(main_pid "$lost" smbd)"
    eventually stopped "$lost" smbd
    shut_down_ctdb "$lost"
    eventually prints "$checksum" checksum_through "$public" large
    rejoins "$SAMBA_SETUP" "acl_xattr tevring"
}

step three_nodes_serve_one_share
step every_node_loads_the_library
step each_node_reads_what_another_wrote
step the_module_serves_on_every_node
step an_open_file_is_guarded_on_every_node
step a_node_dies_under_a_writing_client
step the_address_moves_and_the_client_is_told
step every_acknowledged_byte_is_there
step the_copy_is_finished_through_the_same_address
step the_node_returns_as_plain_samba
step the_node_is_switched_over_while_the_others_serve
