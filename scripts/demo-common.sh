# shellcheck shell=bash
# What the demos share: the programs, a temporary folder, and Pebble with one-minute certificates.

root=$(cd "$(dirname "$0")/.." && pwd)
acme_port=${DEMO_PORT:-14000}
management_port=$((acme_port + 1))
dns_port=$((acme_port + 2))
dns_api_port=$((acme_port + 3))
http_port=$((acme_port + 4))
children=()

# The argument is the last port that the demo uses.
set_up() {
    local port
    for port in $(seq "$acme_port" "$1"); do
        if is_open "$port"; then fail "port $port is taken; choose others, as in: DEMO_PORT=15000 $0"; fi
    done

    dir=$(mktemp -d)
    trap clean_up EXIT
    trap 'exit 0' INT TERM HUP
    cd "$dir" || exit
    start_pebble
}

get_programs() {
    "$root/tests/provision" "$@"
    PATH=$(realpath "${CERTKEEPER_TEST_CACHE:-$root/.cache}")/bin:$PATH:/usr/sbin
    if [[ -z ${CERTKEEPER:-} ]]; then
        (cd "$root" && cargo build --locked)
        CERTKEEPER=$(cd "$root" && realpath "${CARGO_TARGET_DIR:-target}/debug/certkeeper")
    fi
    certkeeper=$(command -v "$CERTKEEPER") || fail "there is no program '$CERTKEEPER'"
    certkeeper=$(realpath "$certkeeper")
}

start_pebble() {
    # Pebble's own HTTPS needs a certificate, and certkeeper a root to check it against.
    local new_certificate=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30)
    {
        "${new_certificate[@]}" -subj "/CN=demo root" -keyout tls-root.key -out tls-root.pem &&
            "${new_certificate[@]}" -subj /CN=pebble -keyout tls.key -out tls.pem \
                -CA tls-root.pem -CAkey tls-root.key \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    } 2>openssl.log || fail "openssl (3.0 or later) failed: $(cat openssl.log)"

    cat >pebble.json <<JSON
{ "pebble": {
    "listenAddress": "127.0.0.1:$acme_port",
    "managementListenAddress": "127.0.0.1:$management_port",
    "certificate": "tls.pem",
    "privateKey": "tls.key",
    "keyAlgorithm": "ecdsa",
    "httpPort": $http_port,
    "profiles": { "default": { "description": "one minute", "validityPeriod": 60 } }
} }
JSON

    # A DNS server that answers 127.0.0.1 for every name, so that Pebble validates against us.
    pebble-challtestsrv -dnsserver "127.0.0.1:$dns_port" -management "127.0.0.1:$dns_api_port" \
        -defaultIPv6 "" -http01 "" -https01 "" -tlsalpn01 "" -doh "" >servers.log 2>&1 &
    children+=($!)
    PEBBLE_VA_NOSLEEP=1 pebble -config pebble.json -dnsserver "127.0.0.1:$dns_port" >>servers.log 2>&1 &
    children+=($!)

    await_port "$acme_port" servers.log
    await_port "$dns_port" servers.log
}

# The second argument is the log to show if it never opens.
await_port() {
    for _ in $(seq 300); do
        if is_open "$1"; then return; fi
        sleep 0.1
    done
    fail "a server did not start: $(cat "$2")"
}

is_open() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

clean_up() {
    if ((${#children[@]})); then kill "${children[@]}" 2>/dev/null || true; fi
    wait
    rm -rf "$dir"
}

fail() {
    echo "demo: $*" >&2
    exit 1
}
