//! The keys that say where a certificate goes, and where it must be seen.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use super::{WEB, local_host};
use crate::harness::*;
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, with_stock};

#[test]
fn a_hook_is_cut_off_at_its_timeout() {
    // It would succeed within the default.
    let host = local_host(&format!(
        "{WEB}deploy_hook = 'sleep 60'\nhook_timeout = '1s'"
    ));
    host.run(&["renew"]).expect_code(1).expect_text("timed out");
}

#[test]
fn a_reload_is_cut_off_at_its_timeout() {
    // It would succeed within the default.
    let service = "[service.app]\ncommand = 'sleep 60'\ntimeout = '1s'";
    let host = local_host(&format!("{WEB}services = 'app'\n{service}"));
    host.run(&["renew"]).expect_code(1).expect_text("timed out");
}

#[test]
fn a_silent_server_is_awaited_until_verify_timeout() {
    let silent = TcpListener::bind(loopback(free_port())).unwrap();
    let address = silent.local_addr().unwrap();
    let host = local_host(&format!(
        "{WEB}verify = '{address}'\nverify_timeout = '14s'"
    ));

    let started = Instant::now();
    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&address.to_string());

    // That is longer than the default, and a busy machine can only make it longer still.
    assert!(started.elapsed() >= Duration::from_secs(14));
}

#[test]
fn a_services_address_is_verified_for_its_certificates() {
    let closed = loopback(free_port());
    let host = local_host(&format!(
        "{WEB}
        services = 'app'
        verify_timeout = '1s'
        [service.app]
        command = 'true'
        verify = '{closed}'"
    ));

    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&closed.to_string());
    host.assert_state("web", "undelivered");
}

#[test]
fn an_address_is_asked_for_its_one_name_after_a_proxy_header() {
    let web = "[certificate.web]\nnames = ['a.test', 'b.test']\n";
    let host = local_host(web);
    host.renew();

    // Only a client that sends the header and asks for b.test gets the certificate.
    let port = free_port();
    let address = loopback(port);
    let chain = host.file("web", "fullchain.pem");
    let key = host.file("web", "privkey.pem");
    let sites = format!(
        "server {{ listen {address} ssl proxy_protocol default_server; ssl_reject_handshake on; }}
        server {{
            listen {address};
            server_name b.test;
            ssl_certificate {chain:?};
            ssl_certificate_key {key:?};
        }}"
    );
    let _nginx = Nginx::start(&host, port, &sites);

    let verify_as = |name: &str, timeout: &str| {
        host.configure_local(&format!(
            "{web}
            verify = {{ address = '{address}', name = '{name}', proxy_protocol = true }}
            verify_timeout = '{timeout}'"
        ));
        host.run(&["renew"])
    };
    verify_as("b.test", "60s").expect_success();
    assert_eq!(host.assert_state("web", "ok")["verified"], true);

    verify_as("a.test", "1s")
        .expect_code(1)
        .expect_text("handshake");
}

#[test]
fn a_link_adds_its_outputs_and_gives_hooks_its_folder() {
    let host = local_host(&format!(
        "{WEB}
        deploy_hook = 'echo $RENEWED_LINEAGE > lineage'
        [link.web]
        folder = 'old'
        output = {{ path = 'old/cert.pem', format = 'cert' }}"
    ));

    host.renew();

    assert_eq!(
        Certificate::read(host.path("old/cert.pem")),
        host.leaf("web")
    );
    assert_eq!(
        host.read("lineage").trim(),
        host.path("old").to_str().unwrap()
    );
}

#[test]
fn a_web_server_answers_the_challenges_and_with_challenge_only_gets_no_tls() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let with_tls = scene.add_plain_site("full", "full.test");
        let without_tls = scene.add_plain_site("bare", "bare.test");
        stock.start();
        scene.host.write(
            "conf.d/sites.toml",
            "[certificate.full]
            names = 'full.test'
            web_server = 'nginx'
            [certificate.bare]
            names = 'bare.test'
            web_server = 'nginx'
            challenge_only = true",
        );

        scene.host.run(&["attach"]).expect_success();
        scene.host.renew();

        scene.host.assert_issued_by("bare", &scene.ca);
        assert!(stock.read(&with_tls).contains("ssl"));
        assert!(!stock.read(&without_tls).contains("ssl"));
    });
}

#[test]
fn only_attach_adds_and_removes_a_declared_redirect() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let Scene { host, ca, .. } = &scene;
        scene.add_plain_site("web", "web.test");
        stock.start();
        scene.declare("web", "web.test");
        host.run(&["attach"]).expect_success();
        host.renew();
        let declared = host.read("conf.d/web.toml");

        for (key, status) in [("redirect = true", 301), ("redirect = false", 200)] {
            let reloads = stock.reloads();
            host.write("conf.d/web.toml", format!("{declared}{key}"));
            host.renew();
            assert_eq!((ca.orders(), stock.reloads()), (1, reloads));

            host.run(&["attach"]).expect_success();
            wait_until(&format!("port 80 answers {status}"), || {
                stock.get("web.test", "/").status == status
            });
        }
    });
}
