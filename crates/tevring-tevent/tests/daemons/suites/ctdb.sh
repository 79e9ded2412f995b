# shellcheck shell=bash
# ctdb by itself: its databases, elections and recoveries.

# shellcheck source=crates/tevring-tevent/tests/daemons/ctdb-nodes.sh
source "${daemons:?}/ctdb-nodes.sh"

three_nodes_become_healthy() {
    local node
    for node in "${nodes[@]}"; do boot_node "$node"; done
    for node in "${nodes[@]}"; do start "$node" ctdbd; done
    eventually all_are_healthy
}

every_node_loads_the_library() {
    local node
    for node in "${nodes[@]}"; do
        runs_on "$SAMBA_SETUP" "$node" "${ctdb_programs[@]}"
    done
}

store_and_fetch() {
    local n
    for n in {1..10}; do
        on "$1" ctdb pstore persistent.tdb "$1.$n" "value$n"
        prints "value$n" on "$(next_node "$1")" ctdb pfetch persistent.tdb "$1.$n"
    done
}

contended_transactions_reach_every_node() {
    on node0 ctdb attach persistent.tdb persistent
    side_by_side store_and_fetch "${nodes[@]}"
}

a_record_migrates_to_its_reader() {
    local node=node0 n
    on node0 ctdb attach volatile.tdb
    for n in {1..12}; do
        on "$node" ctdb writekey volatile.tdb key "value$n"
        node=$(next_node "$node")
        mentions "[value$n]" on "$node" ctdb readkey volatile.tdb key
        mentions "dmaster: ${node#node}" on "$node" ctdb cattdb volatile.tdb
    done
}

# The generation cannot show a recovery: nodes that start together may draw the same random one.
two_nodes_recover_from_a_killed_leader() {
    local elected
    lost=$(leader node0)
    survivor=$(next_node "$lost")
    on "$survivor" ctdb writekey volatile.tdb key kept
    kill -KILL "$(main_pid "$lost" ctdbd)"
    eventually stopped "$lost" "${ctdb_programs[@]}"
    eventually sees_healthy "$survivor" 2
    elected=$(leader "$survivor")
    [[ $elected == node[0-9] && $elected != "$lost" ]] || fail "there was no election"
    mentions "[kept]" on "$(next_node "$survivor")" ctdb readkey volatile.tdb key
    prints value10 on "$survivor" ctdb pfetch persistent.tdb "$lost.10"
}

the_killed_node_catches_up() {
    on "$survivor" ctdb pstore persistent.tdb missed meanwhile
    start "$lost" ctdbd
    eventually all_are_healthy
    prints meanwhile on "$lost" ctdb pfetch persistent.tdb missed
}

# Only timers can notice this. It is not the leader that hangs, which would keep the cluster lock.
a_hung_node_is_dropped_and_returns() {
    local leader pid
    leader=$(leader node0)
    pid=$(main_pid "$(next_node "$leader")" ctdbd)
    kill -STOP "$pid"
    eventually sees_healthy "$leader" 2
    kill -CONT "$pid"
    eventually all_are_healthy
}

every_node_shuts_down() {
    side_by_side shut_down_ctdb "${nodes[@]}"
}

step three_nodes_become_healthy
step every_node_loads_the_library
step contended_transactions_reach_every_node
step a_record_migrates_to_its_reader
step two_nodes_recover_from_a_killed_leader
step the_killed_node_catches_up
step a_hung_node_is_dropped_and_returns
step every_node_shuts_down
