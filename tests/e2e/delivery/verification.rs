//! Only what a server is seen to serve counts.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::scene::*;
use super::servers::*;
use crate::harness::*;

#[test]
fn a_reload_that_exits_0_and_does_nothing_ends_as_undelivered_with_no_further_order() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let port = free_port();
    host.renew();
    let mut nginx = Nginx::serve(&host, port, "web");
    let service = host.recording_service("idle");
    host.configure(
        &ca,
        &web(&format!(
            "services = 'idle'\n{}{service}",
            verify(port, "2s")
        )),
    );

    let address = loopback(port).to_string();
    host.force("web").expect_code(1).expect_text(&address);
    let reloads = host.reloads("idle").len();
    host.run(&["renew"]).expect_code(1);

    assert!(
        host.reloads("idle").len() > reloads,
        "the reload was not pending again"
    );
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &[&address, "revision 1"]);
    assert!(
        entry["revision"] == 2 && entry["verified"] == false,
        "{entry:#}"
    );

    nginx.process.signal(Signal::SIGHUP);
    wait_until("nginx has reloaded", || {
        served(port, NAME).unwrap() == host.leaf("web")
    });
    host.renew();
    assert_eq!(ca.orders(), 2);
}

#[test]
fn the_error_names_the_address_that_lags_and_not_the_one_that_is_current() {
    let host = issued_web("services = []");
    let lagging = free_port();
    let current = free_port();
    let elsewhere = Host::new();
    let _old = Nginx::start(
        &elsewhere,
        lagging,
        &Nginx::tls_server(&host, lagging, "web"),
    );
    host.force("web").expect_success();
    let _new = Nginx::serve(&host, current, "web");

    declare_web(
        &host,
        &format!(
            "services = []\nverify = ['127.0.0.1:{current}', '127.0.0.1:{lagging}']\n\
             verify_timeout = '3s'"
        ),
    );
    host.run(&["renew"]).expect_code(1);

    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &[&loopback(lagging).to_string(), "revision 1"]);
    assert!(
        !entry["error"]
            .to_string()
            .contains(&loopback(current).to_string()),
        "{entry:#}"
    );
}

#[test]
fn a_foreign_certificate_a_closed_port_and_a_silent_one_are_each_undelivered() {
    let host = Host::new();
    let foreign = free_port();
    let closed = free_port();
    let silent = free_port();
    let (chain, key) = TestCa::generate().issue(&[NAME]);
    host.write("foreign.pem", chain + &key);
    let _nginx = Nginx::start(&host, foreign, &server_with(&host, foreign, "foreign.pem"));
    let _listener = TcpListener::bind(loopback(silent)).unwrap();

    for port in [foreign, closed, silent] {
        declare_web(&host, &verify(port, "1s"));
        host.run(&["renew"]).expect_code(1);
        assert_error(
            &host.assert_state("web", "undelivered"),
            &[&loopback(port).to_string()],
        );
    }
    assert_eq!(host.revision("web"), 1);
}

#[test]
fn a_reload_that_takes_effect_later_is_waited_for() {
    let host = issued_web("");
    let tls_port = free_port();
    let port = free_port();
    let mut nginx = Nginx::serve(&host, tls_port, "web");
    let connections = accept(port, move |client| relay(client, tls_port));
    let service = host.recording_service("slow");
    declare_web(
        &host,
        &format!("services = 'slow'\n{}{service}", verify(port, "100s")),
    );
    host.renew();
    delete(&host, "slow.reloads");

    let mut renew = host.spawn(&["renew", "--force", "web"]);
    renew.wait_until("the reload is made", |_| !host.reloads("slow").is_empty());
    let before = connections.load(Ordering::SeqCst);
    renew.wait_until("it has seen the old certificate", |_| {
        connections.load(Ordering::SeqCst) >= before + 2
    });
    nginx.process.signal(Signal::SIGHUP);

    renew.wait().expect_success();
    assert_eq!(host.assert_state("web", "ok")["verified"], true);
    assert_eq!(host.reloads("slow").len(), 1);
}

#[test]
fn names_wildcards_addresses_and_twins_on_one_port_are_each_asked_for_rightly() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        verify_five_certificates_on_one_port(version);
    }
}

fn verify_five_certificates_on_one_port(tls_version: &str) {
    let host = Host::new();
    let port = free_port();
    let declared = [
        certificate("address", &["127.0.0.1"]),
        certificate("plain", &["plain.test"]),
        certificate("wildcard", &["*.wild.test"]),
        certificate("ecdsa", &["twin.test"]),
        certificate("rsa", &["twin.test"]) + "key_type = 'rsa-2048'\n",
    ];
    host.configure_local(&declared.concat());
    host.renew();
    let site = |name: &str, certificates: &[&str]| {
        let pair = |name: &&str| {
            let chain = host.file(name, "fullchain.pem");
            let key = host.file(name, "privkey.pem");
            format!("ssl_certificate {chain:?}; ssl_certificate_key {key:?};")
        };
        let pairs: String = certificates.iter().map(pair).collect();
        format!(
            "server {{ listen 127.0.0.1:{port} ssl; ssl_protocols {tls_version}; \
             server_name {name}; {pairs} }}\n"
        )
    };
    let sites = [
        site("_", &["address"]),
        site("plain.test", &["plain"]),
        site("*.wild.test", &["wildcard"]),
        site("twin.test", &["ecdsa", "rsa"]),
    ];
    let nginx = Nginx::start(&host, port, &sites.concat());

    let verified =
        declared.map(|section| format!("{section}services = 'nginx'\n{}", verify(port, "60s")));
    host.configure_local(&(verified.concat() + &nginx.service_section("nginx")));
    host.run(&["renew", "--force", "--all"]).expect_success();

    for name in ["address", "plain", "wildcard", "ecdsa", "rsa"] {
        let entry = host.assert_state(name, "ok");
        assert!(
            entry["revision"] == 2 && entry["verified"] == true,
            "{entry:#}"
        );
    }
}

#[test]
fn a_server_that_demands_a_client_certificate_is_verified() {
    let outputs = output("crt/web.pem", "combined") + &output("ca.pem", "ca");
    for version in ["force-tlsv12", "force-tlsv13"] {
        let host = issued_web(&outputs);
        let port = free_port();
        let _haproxy = haproxy(
            &host,
            port,
            &format!("ca-file ca.pem verify required {version}"),
        );

        declare_web(
            &host,
            &format!(
                "services = 'haproxy'\n{}{outputs}{HAPROXY_SERVICE}",
                verify(port, "60s")
            ),
        );
        host.force("web").expect_success();

        assert_eq!(
            host.assert_state("web", "ok")["verified"],
            true,
            "{version}"
        );
    }
}

#[test]
fn imap_is_verified_over_starttls() {
    let host = issued_web("");
    let tls_port = free_port();
    let port = free_port();
    let _nginx = Nginx::serve(&host, tls_port, "web");
    accept(port, move |client| speak_imap(client, tls_port));
    assert_eq!(
        seen_by_openssl(port, &["-starttls", "imap"]),
        host.leaf("web")
    );

    declare_web(
        &host,
        &format!("services = []\nverify = 'imap://127.0.0.1:{port}'\nverify_timeout = '3s'"),
    );
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["verified"], true);

    host.force("web").expect_code(1);
    assert_error(
        &host.assert_state("web", "undelivered"),
        &[&loopback(port).to_string(), "revision 1"],
    );
}

#[test]
fn the_daemon_notices_a_server_that_falls_back_and_reloads_it_again() {
    // Looked at every six seconds, and not renewed for a minute.
    let issuer = "[issuer.local]\nvalidity = '2m'\n";
    let combined = output("new.pem", "combined");
    let host = issued_web(&format!("{combined}{issuer}"));
    let port = free_port();
    fs::copy(host.path("new.pem"), host.path("old.pem")).unwrap();
    host.force("web").expect_success();
    host.write("served.pem", host.read("new.pem"));
    let mut nginx = Nginx::start(&host, port, &server_with(&host, port, "served.pem"));
    let reload = format!(
        "if [ -e mended ]; then cp new.pem served.pem; kill -HUP {}; fi",
        nginx.process.id()
    );
    let service = format!("[service.app]\ncommand = {reload:?}\n");
    declare_web(
        &host,
        &format!(
            "services = 'app'\n{}{combined}{service}{issuer}",
            verify(port, "2s")
        ),
    );
    let _daemon = host.daemon();
    host.wait_for_status("web", "is verified", |entry| {
        entry["state"] == "ok" && entry["verified"] == true
    });

    host.write("served.pem", host.read("old.pem"));
    nginx.process.signal(Signal::SIGHUP);
    assert_error(
        &host.wait_for_state("web", "undelivered"),
        &[&loopback(port).to_string(), "revision 1"],
    );

    host.write("mended", "");
    assert_eq!(host.wait_for_state("web", "ok")["revision"], 2);
}

#[test]
fn renew_and_sighup_look_again_at_once() {
    let host = issued_web("");
    let port = free_port();
    let nginx = Nginx::serve(&host, port, "web");
    declare_web(&host, &verify(port, "2s"));
    host.renew();
    drop(nginx);
    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&loopback(port).to_string());

    let nginx = Nginx::serve(&host, port, "web");
    let mut daemon = host.daemon();
    host.renew();
    drop(nginx);
    daemon.signal(Signal::SIGHUP);
    assert_error(
        &host.wait_for_state("web", "undelivered"),
        &[&loopback(port).to_string()],
    );
}

pub fn verify(port: u16, timeout: &str) -> String {
    format!("verify = '127.0.0.1:{port}'\nverify_timeout = '{timeout}'\n")
}

pub fn server_with(host: &Host, port: u16, combined: &str) -> String {
    let file = host.path(combined);
    format!(
        "server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {file:?}; \
         ssl_certificate_key {file:?}; }}\n"
    )
}

/// Serves each connection on a thread of its own, and counts them.
fn accept(
    port: u16,
    serve: impl Fn(TcpStream) -> io::Result<()> + Copy + Send + 'static,
) -> Arc<AtomicUsize> {
    let listener = TcpListener::bind(loopback(port)).unwrap();
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::SeqCst);
            std::thread::spawn(move || serve(client));
        }
    });
    connections
}

/// Plays IMAP up to STARTTLS (RFC 9051, section 6.2.1), and leaves the rest to a TLS server.
fn speak_imap(mut client: TcpStream, tls_port: u16) -> io::Result<()> {
    client.write_all(b"* OK ready\r\n")?;
    for line in BufReader::new(client.try_clone()?).lines() {
        let line = line?;
        let (tag, verb) = line.split_once(' ').unwrap_or_default();
        if verb == "STARTTLS" {
            client.write_all(format!("{tag} OK begin\r\n").as_bytes())?;
            break;
        }
        client.write_all(
            format!("* CAPABILITY IMAP4rev2 STARTTLS\r\n{tag} OK done\r\n").as_bytes(),
        )?;
    }
    relay(client, tls_port)
}

fn relay(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut server = TcpStream::connect(loopback(port))?;
    let mut from_client = client.try_clone()?;
    let mut to_server = server.try_clone()?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Write)
    });
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Write)
}
