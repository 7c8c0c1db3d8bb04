# shellcheck shell=bash
# The steps of the RPM and of the Ansible role.

packages_boot() {
    step the_rpm_starts_the_daemon
    step an_rpm_upgrade_restarts_it
    step an_rpm_upgrade_spares_a_daemon_whose_config_is_broken
    step erasing_the_rpm_stops_it
    step the_role_gets_a_certificate_and_then_changes_nothing
}

# Debian's libraries are in no RPM database.
run_rpm() { rpm --dbpath /var/lib/rpm --nodeps "$@"; }

the_rpm_starts_the_daemon() {
    run_rpm --install /opt/test/1.rpm
    systemctl is-active certkeeper
    systemctl is-enabled certkeeper
    echo 'issuer.private.kind = "local"' >/etc/certkeeper/config.toml
    declare_local kept
    certkeeper wait kept --timeout 90s
}

an_rpm_upgrade_restarts_it() {
    local daemon
    daemon=$(property certkeeper MainPID)
    run_rpm --upgrade /opt/test/2.rpm
    runs_as_another_process_than "$daemon"
    eventually is kept ok
}

an_rpm_upgrade_spares_a_daemon_whose_config_is_broken() {
    local daemon
    daemon=$(property certkeeper MainPID)
    echo 'key_tpye = 1' >>/etc/certkeeper/config.toml
    trap 'sed -i /key_tpye/d /etc/certkeeper/config.toml' EXIT
    run_rpm --upgrade --oldpackage /opt/test/1.rpm 2>&1 | grep 'was not restarted'
    same "$(property certkeeper MainPID)" "$daemon"
}

erasing_the_rpm_stops_it() {
    systemctl enable --now certkeeper-renew.timer
    run_rpm --erase certkeeper
    fails systemctl is-active certkeeper certkeeper-renew.timer
    same "$(find /etc/systemd -name 'certkeeper*')" ''
    test -s /var/lib/certkeeper/certs/kept/privkey.pem
    grep private /etc/certkeeper/config.toml
    rm -r /etc/certkeeper
}

the_role_gets_a_certificate_and_then_changes_nothing() {
    cat >/opt/test/play.yml <<'YAML'
- hosts: localhost
  gather_facts: false
  roles: [certkeeper]
  vars:
    certkeeper_package: /opt/test/old.deb
    certkeeper_config: |
      [issuer.pebble]
      directory = "https://127.0.0.1:14000/dir"
      ca_file = "/opt/test/tls-root.pem"
      accept_terms = true
    certkeeper_conf_d:
      web: |
        [certificate.web]
        names = "example.test"
        webroot = "/var/www/html"
YAML
    export LC_ALL=C.UTF-8 HOME=/root ANSIBLE_PIPELINING=1
    ansible-playbook /opt/test/play.yml
    test -s /var/lib/certkeeper/certs/web/fullchain.pem
    local daemon
    daemon=$(property certkeeper MainPID)
    ansible-playbook /opt/test/play.yml | tee /dev/stderr | grep 'changed=0 .*failed=0'
    same "$(issued) $(property certkeeper MainPID)" "1 $daemon"
}
