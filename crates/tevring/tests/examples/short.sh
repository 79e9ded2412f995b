# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables.
# Checks of async_echo, every_core, tcp_proxy, copy_with_xattrs and in_tokio.

# Eight clients at once each send their own bytes, end their side, and want it all back. socat
# outwaits the hang guard, so the server has to pass the end on.
clients_get_their_bytes_back() {
    local client clients=()
    for client in {1..8}; do
        head -c $((client * 300001)) /dev/urandom >"sent.$client"
        bounded socat -t $((2 * HANG_SECONDS)) - "TCP:$address" <"sent.$client" >"got.$client" &
        clients+=($!)
    done
    for client in {1..8}; do
        wait "${clients[client - 1]}"
        cmp "sent.$client" "got.$client"
    done
}

check_async_echo_serves_clients_beside_an_idle_one() {
    serve async_echo
    exec 3<>"/dev/tcp/${address/://}"
    clients_get_their_bytes_back
    echo "still here" >&3
    read -r -t "$HANG_SECONDS" reply <&3
    expect "the reply" "still here" "$reply"
    refuses 1 "in use" async_echo "$address"
    refuses 2 usage: async_echo
}

check_async_echo_waits_out_a_shortage_of_descriptors() {
    local clients=() client
    launcher+=(prlimit --nofile=24)
    serve async_echo 2>complaints
    for _ in {1..40}; do
        exec {client}<>"/dev/tcp/${address/://}"
        echo "$client" >&"$client"
        clients+=("$client")
    done
    eventually "it reports the shortage" grep -q "Too many open files" complaints
    for client in "${clients[@]}"; do
        read -r -t "$HANG_SECONDS" reply <&"$client"
        expect "the reply" "$client" "$reply"
        exec {client}>&-
    done
}

check_tcp_proxy_relays_both_ways() {
    serve async_echo
    serve tcp_proxy "localhost:${address#*:}"
    clients_get_their_bytes_back
    refuses 2 usage: tcp_proxy "$address"
}

is_refusing() {
    ! (exec 3<>"/dev/tcp/${1/://}") 2>/dev/null
}

check_every_core_lets_a_client_finish_after_sigterm() {
    serve every_core 2>summary
    clients_get_their_bytes_back
    refuses 1 "in use" every_core "$address"
    refuses 2 usage: every_core
    exec 3<>"/dev/tcp/${address/://}"
    echo before >&3
    read -r -t "$HANG_SECONDS" reply <&3
    kill "$pid"
    eventually "its port is closed" is_refusing "$address"
    echo after >&3
    read -r -t "$HANG_SECONDS" reply <&3
    expect "the reply" after "$reply"
    exec 3>&-
    wait "$pid"
    grep -q "clients served" summary
}

check_tcp_proxy_outlives_its_upstream() {
    serve async_echo
    local upstream=$address
    serve tcp_proxy "$address" 2>complaints
    kill "${servers[0]}"
    wait "${servers[0]}" || true
    # A killed process's ring, and the listener that it holds, go in the background.
    eventually "the upstream's port is closed" is_refusing "$upstream"
    for _ in 1 2; do
        bounded socat -u "TCP:$address" - >got
        expect "the reply" "" "$(<got)"
    done
    expect "refusals reported" 2 "$(grep -c "Connection refused" complaints)"
}

check_copy_with_xattrs_keeps_bytes_and_attributes() {
    head -c 1000001 /dev/urandom >source
    chmod 600 source
    setfattr -n user.empty source || skip "this file system has no extended attributes"
    setfattr -n user.binary -v 0x00ff0a00 source
    setfattr -n user.long -v "$(printf %02000d 7)" source
    example copy_with_xattrs source target
    cmp source target
    expect "the mode" 600 "$(stat -c %a target)"
    diff <(getfattr -d -e hex source | tail -n +2) <(getfattr -d -e hex target | tail -n +2)
}

check_copy_with_xattrs_overwrites_nothing() {
    echo precious >file
    refuses 1 "File exists" copy_with_xattrs file file
    expect "the file" precious "$(<file)"
    refuses 1 "No such file" copy_with_xattrs missing target
    refuses 2 usage: copy_with_xattrs file
}

check_in_tokio_runs_both_loops() {
    truncate -s 0 a
    truncate -s 12 b
    truncate -s 3456 c
    example in_tokio a b c a >sizes
    expect "the sizes" $'0 a\n12 b\n3456 c\n0 a' "$(<sizes)"
    refuses 1 "No such file" in_tokio a missing
}
