//! Each common server picks up a renewal, passes verification, and shows it to an independent
//! client.

use super::scene::*;
use super::servers::*;
use crate::harness::*;

#[test]
fn nginx_starts_on_a_placeholder_answers_the_challenge_and_serves_each_revision() {
    let ca = Pebble::start();
    let host = Host::new();
    let port = free_port();
    host.write("www/index.html", "");
    let declared = web("placeholder = true\nwebroot = 'www'");
    host.configure(&ca, &declared);
    ca.proxy.go_down();
    host.run(&["renew"]).expect_code(1);
    let plain = format!(
        "server {{ listen 127.0.0.1:{}; root {:?}; }}\n",
        ca.http_port,
        host.path("www")
    );
    let nginx = Nginx::start(
        &host,
        port,
        &(plain + &Nginx::tls_server(&host, port, "web")),
    );
    assert!(served_and_trusted(port, NAME, &ca.root()).is_err());

    ca.proxy.come_back();
    let service = nginx.service_section("nginx");
    host.configure(
        &ca,
        &format!(
            "{declared}services = 'nginx'\n{}{service}",
            verify("", port)
        ),
    );
    host.renew();
    assert_eq!(
        served_and_trusted(port, NAME, &ca.root()).unwrap(),
        host.leaf("web")
    );

    assert_renewal_is_served(&host, || {
        served_and_trusted(port, NAME, &ca.root()).unwrap()
    });
    assert_eq!((nginx.reloads(), ca.issued()), (2, 2));
}

#[test]
fn haproxy_serves_a_renewal_from_its_crt_folder() {
    let combined = output("crt/web.pem", "combined");
    let host = issued_web(&combined);
    let port = free_port();
    let _haproxy = haproxy(&host, port, "");

    declare_web(
        &host,
        &format!(
            "services = 'haproxy'\n{}{combined}{HAPROXY_SERVICE}",
            verify("", port)
        ),
    );
    assert_renewal_is_served(&host, || {
        served_and_trusted(port, NAME, &trust_bundle(&host)).unwrap()
    });
}

/// A crash can leave one in HAProxy's `crt` folder.
#[test]
fn haproxy_does_not_load_a_temporary_file() {
    let host = issued_web(&output("crt/web.pem", "combined"));
    let config = "frontend test\n timeout client 1s\n bind unix@socket ssl crt crt/\n";
    host.write("haproxy.cfg", config);
    let config_is_valid = || {
        let mut haproxy = command("haproxy");
        haproxy
            .args(["-c", "-f", "haproxy.cfg"])
            .current_dir(host.path(""));
        Process::run(&mut haproxy).status.success()
    };

    host.write("crt/.web.pem.certkeeper-tmp.issuer", "half");
    assert!(config_is_valid());

    // The ending alone is enough, as it must be for releases that load hidden files.
    host.write("crt/web.pem.certkeeper-tmp.issuer", "half");
    assert!(config_is_valid());

    host.write("crt/other.tmp", "half");
    assert!(!config_is_valid());
}

#[test]
fn postgresql_reads_the_key_by_its_group_and_serves_a_renewal() {
    let host = issued_web("group = 'postgres'");
    let port = free_port();
    let _postgres = Postgres::start(&host, port);

    let verify = verify("postgres://", port);
    declare_web(
        &host,
        &format!("group = 'postgres'\nservices = 'postgresql'\n{verify}{POSTGRES_SERVICE}"),
    );
    assert_renewal_is_served(&host, || seen_by_openssl(port, &["-starttls", "postgres"]));
}

#[test]
fn postfix_serves_a_renewal_over_starttls() {
    let combined = output("mail.pem", "combined");
    let host = issued_web(&combined);
    let port = free_port();
    let _postfix = postfix(&host, port);

    declare_web(
        &host,
        &format!(
            "services = 'postfix'\n{}{combined}{POSTFIX_SERVICE}",
            verify("smtp://", port)
        ),
    );
    assert_renewal_is_served(&host, || seen_by_openssl(port, &["-starttls", "smtp"]));
}

fn verify(scheme: &str, port: u16) -> String {
    format!("verify = '{scheme}127.0.0.1:{port}'\nverify_timeout = '60s'\n")
}

#[track_caller]
fn assert_renewal_is_served(host: &Host, served: impl Fn() -> Certificate) {
    let first = served();
    assert_eq!(first, host.leaf("web"));

    host.force("web").expect_success();

    let entry = host.assert_state("web", "ok");
    assert!(
        entry["revision"] == 2 && entry["verified"] == true,
        "{entry:#}"
    );
    assert_ne!(host.leaf("web"), first);
    // The old worker may take a few more connections while it winds down.
    wait_until("the renewal is served", || served() == host.leaf("web"));
}
