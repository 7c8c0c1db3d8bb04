# shellcheck shell=bash
# What the steps of the scenario are made of.

failures=0

# Runs a function, which fails at its first failing command. Later steps still run.
step() {
    local began=$SECONDS since
    since=$(date +@%s)
    (
        set -eE
        trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
        "$1"
    ) >/run/step.log 2>&1
    # As a condition, the subshell would ignore `set -e`.
    # shellcheck disable=SC2181
    if (($? == 0)); then
        echo "ok      ${1//_/ } ($((SECONDS - began)) s)"
        return
    fi
    failures=$((failures + 1))
    echo "FAILED  ${1//_/ }"
    {
        tail -n 30 /run/step.log
        certkeeper status
        systemctl list-jobs --no-pager
        journalctl --no-pager -o cat -n 40 --since "$since" -u 'certkeeper*' -u nginx -u app
    } 2>&1 | sed 's/^/        /'
}

eventually() {
    local deadline=$((SECONDS + 90))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" && return 1; }
        sleep 1
    done
}

fails() { ! "$@"; }

same() { [[ $1 == "$2" ]] || { echo "'$1' is not '$2'" && return 1; }; }

property() { systemctl show --value --property "$2" "$1"; }

property_has() { [[ $(property "$1" "$2") == *"$3"* ]]; }

# drop_in UNIT NAME LINE…
drop_in() {
    mkdir -p "/etc/systemd/system/$1.d"
    printf '%s\n' "${@:3}" >"/etc/systemd/system/$1.d/$2.conf"
    systemctl daemon-reload
}

# One field of a certificate's status.
status_of() { certkeeper status --json | jq -r --arg name "$1" ".certificates[] | select(.name == \$name) | .$2"; }

is() { [[ $(status_of "$1" state) == "$2" ]]; }

error_has() { [[ $(status_of "$1" error) == *"$2"* ]]; }

issued() { journalctl -b -o cat -u pebble | grep -c 'Issued certificate serial'; }

runs_as_another_process_than() {
    property_has certkeeper SubState running && [[ $(property certkeeper MainPID) != "$1" ]]
}

# Asks without certkeeper: the chain must lead to Pebble's root, and the leaf be the one on disk.
nginx_serves_the_current_certificate() {
    local served
    curl -sS --cacert /opt/test/tls-root.pem -o /run/pebble-root.pem https://127.0.0.1:15000/roots/0 &&
        served=$(openssl s_client -connect 127.0.0.1:443 -verify_hostname example.test -verify_return_error \
            -CAfile /run/pebble-root.pem </dev/null 2>/dev/null) &&
        same "$(openssl x509 <<<"$served")" "$(openssl x509 -in /var/lib/certkeeper/certs/web/cert.pem)"
}

# declare_local NAME LINE…: a certificate of the private CA, in a file of its own.
declare_local() {
    printf '%s\n' "[certificate.$1]" "names = '$1.test'" "issuer = 'private'" "${@:2}" >"/etc/certkeeper/conf.d/$1.toml"
}

undeclare() {
    rm "/etc/certkeeper/conf.d/$1.toml"
    certkeeper remove "$1"
}
