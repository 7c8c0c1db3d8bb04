use std::fs;
use std::net::{TcpListener, UdpSocket};

use super::many;
use crate::harness::{Host, Nginx, Pebble, certificate, free_port, isolated, program};

#[test]
fn many_refusing_verify_addresses_do_not_hide_a_dead_server() {
    let host = Host::new();
    let port = free_port();
    let closed = free_port();
    let web = format!(
        "{}verify = '127.0.0.1:{port}'\nverify_timeout = '2s'\n",
        certificate("web", &["web.test"])
    );
    host.configure_local(&certificate("web", &["web.test"]));
    host.renew();
    let mut nginx = Nginx::serve(&host, port, "web");
    let others = many(300, &format!("verify = '127.0.0.1:{closed}'"));
    host.configure_local(&format!("{web}{others}"));
    host.run(&["renew"]).expect_code(1);
    let _daemon = host.daemon();
    host.wait_for_state("web", "ok");

    nginx.process.stop();

    host.run(&["renew", "web"]).expect_code(1);
    host.assert_state("web", "undelivered");
}

#[test]
fn a_low_limit_of_open_files_wastes_no_order() {
    let ca = Pebble::start();
    let mut host = Host::new();
    host.configure(
        &ca,
        &format!("issuer.pebble.concurrency = 1000\n{}", many(60, "")),
    );
    host.launcher.wrapper = vec![program("prlimit").into(), "--nofile=64:64".into()];

    host.renew();

    assert_eq!((ca.orders(), ca.issued()), (60, 60));
}

#[test]
fn checks_that_wait_for_a_silent_resolver_leave_open_files_for_the_orders() {
    isolated(|| {
        let _udp = UdpSocket::bind("127.0.0.1:53").unwrap();
        let _tcp = TcpListener::bind("127.0.0.1:53").unwrap();
        let ca = Pebble::start();
        let mut host = Host::new();
        // Each certificate's names are looked up as soon as it is issued.
        let mut config = String::new();
        for number in 0..12 {
            let names: Vec<_> = (0..12).map(|n| format!("n{n}.c{number}.test")).collect();
            config += &format!("certificate.c{number}.names = {names:?}\n");
        }
        host.configure(&ca, &config);
        host.launcher.wrapper = vec![program("prlimit").into(), "--nofile=64:64".into()];

        host.renew();

        assert_eq!((ca.orders(), ca.issued()), (12, 12));
    });
}

#[test]
fn a_deleted_control_socket_is_made_again() {
    let host = Host::new();
    host.configure_local(&certificate("web", &["web.test"]));
    let _daemon = host.daemon();
    host.wait_for_state("web", "ok");

    fs::remove_file(host.state("control.sock")).unwrap();

    host.force("web");
    assert_eq!(host.revision("web"), 2);
}
