# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables.
# Checks of the examples in tevring-ecosystem.

ask() {
    bounded curl --silent --noproxy '*' "${@:2}" "http://$address$1"
}

# the_service_works NAME: it is what both the original and its port must do.
the_service_works() {
    local line follower upload
    head -c 20000003 /dev/urandom >sent
    # A background job of a script ignores SIGINT, which the service undoes as it catches it.
    serve "$1" store/files
    exec {follower}<>"/dev/tcp/${address/://}"
    printf '%s\r\n' "GET /uploads HTTP/1.1" "Host: x" "Connection: upgrade" "Upgrade: websocket" \
        "Sec-WebSocket-Version: 13" "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==" "" >&"$follower"
    while read -r -t "$HANG_SECONDS" line <&"$follower" && [[ $line != $'\r' ]]; do :; done

    ask /files/big --fail --upload-file sent
    expect "the WebSocket's frame" "81 03 62 69 67" "$(bounded od -An -N5 -tx1 <&"$follower" | xargs)"
    expect "the listing" '[{"name":"big","size":20000003}]' "$(ask /files)"
    ask /files/big | cmp sent -
    expect "the status of a missing file" 404 "$(ask /files/missing -o /dev/null -w '%{http_code}')"
    expect "the status of a bad name" 400 "$(ask /files/..%2Fx -o /dev/null -w '%{http_code}')"

    exec {upload}<>"/dev/tcp/${address/://}"
    printf 'PUT /files/last HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nfirst' >&"$upload"
    eventually "the upload has begun" test -e store/files/last
    kill -INT "$pid"
    eventually "it has stopped accepting" is_refusing "$address"
    printf ' half' >&"$upload"
    read -r -t "$HANG_SECONDS" line <&"$upload"
    expect "the answer to the last upload" $'HTTP/1.1 200 OK\r' "$line"
    wait "$pid"
    expect "the last upload" "first half" "$(<store/files/last)"
}

check_service_works_on_tevring() {
    the_service_works service
}

check_service_on_tokio_does_the_same() {
    the_service_works service_on_tokio
}

check_service_differs_from_its_original_as_the_docs_say() {
    local sources=$repository/crates/tevring-ecosystem/examples
    # shellcheck disable=SC2016 # The backquotes are the page's.
    diff <(diff -U0 "$sources/service_on_tokio.rs" "$sources/service.rs" | grep '^[-+][^-+]' | sort) \
        <(sed -n '/^```diff/,/^```$/p' "$repository/docs/from-tokio.md" | grep '^[-+][^-+]' | sort)
}

check_fetch_saves_a_large_body() {
    mkdir store
    head -c 5000001 /dev/urandom >store/big
    serve service store
    export no_proxy=127.0.0.1
    example fetch "http://$address/files/big" got
    cmp store/big got
    refuses 1 404 fetch "http://$address/files/missing" other
}

check_grpc_answers_a_call_and_a_stream() {
    expect "the answers" $'ONE TWO\nONE\nTWO' "$(example grpc one two)"
}

check_tls_lines_answers_in_capitals() {
    serve tls_lines
    expect "the answers" $'ONE\nTWO' "$(printf 'one\ntwo\n' | bounded socat -t 60 - "OPENSSL:$address,verify=0")"
}
