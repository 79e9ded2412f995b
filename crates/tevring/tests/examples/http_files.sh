# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables.
# Checks of http_files, with curl and wrk.

readonly LARGE_MIB=48

make_site() {
    site=$scratch/site
    mkdir -p "$site/folder"
    head -c $((LARGE_MIB * 1024 * 1024 + 1)) /dev/urandom >"$site/large"
    large_checksum=$(cksum <"$site/large")
    echo home >"$site/index.html"
    echo spaced >"$site/folder/a b.txt"
    : >"$site/empty"
    mkfifo "$site/fifo"
    echo secret >"$scratch/secret"
    ln -s ../secret "$site/outward"
    ln -s "$scratch/secret" "$site/absolute"
    ln -s ../index.html "$site/folder/inward"
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$scratch/key.pem" -out "$scratch/cert.pem" \
        2>"$scratch/log" || fail "cannot make a certificate: $(<"$scratch/log")"
}

# serve_site http|https: sets $url.
serve_site() {
    local identity=()
    [[ $1 == http ]] || identity=("$scratch/cert.pem" "$scratch/key.pem")
    serve http_files "$site" "${identity[@]}"
    url=$1://$address
}

fetch() {
    bounded curl --disable --silent --show-error --noproxy '*' --path-as-is \
        --cacert "$scratch/cert.pem" "$@"
}

# expect_status STATUS PATH [CURL_OPTION...]
expect_status() {
    expect "the status of $2" "$1" "$(fetch -o body -w '%{http_code}' "${@:3}" "$url$2")"
}

peak_kib() {
    awk '/^VmHWM/ { print $2 }' "/proc/$pid/status"
}

has_closed_the_large_file() {
    ! holds "$site/large"
}

check_http_files_streams_a_large_file() {
    local before
    for scheme in http https; do
        serve_site "$scheme"
        expect_status 200 /
        before=$(peak_kib)
        # The late reader gives a server that ignores back-pressure time to show it.
        expect "the checksum" "$large_checksum" "$(fetch "$url/large" | (sleep 0.2 && cksum))"
        (($(peak_kib) - before < LARGE_MIB * 1024 / 2)) || fail "it grew from $before to $(peak_kib) KiB"
    done
}

check_http_files_keeps_connections_alive() {
    for scheme in http https; do
        serve_site "$scheme"
        expect "bodies, and new connections for each" $'home\n1 spaced\n0 0 404 Not Found\n0 home\n0 ' \
            "$(fetch -w '%{num_connects} ' "$url"/{,folder/a%20b.txt,empty,missing,folder/inward})"
    done
}

check_http_files_answers_large_and_small_files_on_one_connection() {
    serve_site http
    expect "the checksum" "$(cat "$site"/{large,index.html,large,index.html} | cksum)" \
        "$(fetch "$url"/{large,,large,} | cksum)"
}

check_http_files_survives_a_client_that_hangs_up() {
    for scheme in http https; do
        serve_site "$scheme"
        for _ in 1 2 3; do
            { fetch "$url/large" 2>/dev/null || true; } | head -c 100000 >start
            cmp -n 100000 start "$site/large"
        done
        # This one leaves before its request, or its handshake, is complete.
        printf G >"/dev/tcp/${address/://}"
        eventually "the file is closed" has_closed_the_large_file
        expect_status 200 /
    done
}

check_http_files_serves_only_files_beneath_its_folder() {
    serve_site http
    for path in /../secret /%2e%2e/secret /folder/..%2f..%2fsecret /outward /absolute \
        "/%2f${scratch// /%20}/secret"; do
        expect_status 403 "$path"
    done
    for path in /missing /folder /folder/ /fifo /empty/x "/${scratch// /%20}/secret"; do
        expect_status 404 "$path"
    done
    expect_status 400 /index.html%00
    expect_status 405 / --request DELETE
    expect_status 200 /index.html --head
    expect "headers" 2 "$(grep -cE '^content-(length: 5|type: text/html)\b' body)"
}

check_http_files_takes_load_without_errors() {
    for scheme in http https; do
        serve_site "$scheme"
        # On a busy machine the handshakes alone can take seconds.
        for seconds in 1 4 16 none; do
            [[ $seconds != none ]] || fail "no request was answered"
            bounded wrk --threads 1 --connections 32 --duration "$seconds" --timeout "$HANG_SECONDS" "$url/" >report
            cat report
            if grep -qE '^ *[1-9][0-9]* requests in' report; then
                break
            fi
        done
        if grep -qE 'Socket errors|Non-2xx' report; then
            fail "wrk saw errors"
        fi
        case $setup in
        io_uring) holds '*io_uring*' || fail "it has no ring" ;;
        epoll | poll | refused) ! holds '*io_uring*' || fail "it has a ring" ;;
        esac
    done
}

check_http_files_starts_and_stops_cleanly() {
    refuses 2 usage: http_files
    refuses 1 "cannot open missing" http_files 127.0.0.1:0 missing
    refuses 1 "cannot read a key" http_files 127.0.0.1:0 . "$scratch/cert.pem" "$site/empty"
    serve_site http
    refuses 1 "cannot listen on $address" http_files "$address" .
    exec 3<>"/dev/tcp/${address/://}"
    kill -TERM "$pid"
    eventually "it has stopped" test ! -e "/proc/$pid/fd/1"
    wait "$pid"
}
