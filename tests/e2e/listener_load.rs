//! The HTTP-01 listener faces the internet, and must still hear the CA.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::harness::*;

#[test]
fn thousands_of_idle_slow_and_garbage_connections_do_not_keep_the_ca_out() {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let ca = Pebble::start();
    let mut host = patient_host(&ca);
    // With fewer descriptors than the flood has connections, it can only pass by shedding them.
    host.launcher.wrapper = vec![program("prlimit").into(), "--nofile=1024:1024".into()];
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();

    let openings: [&[u8]; 3] = [
        b"",
        b"GET /.well-known/acme-challenge/x HTTP/1.1\r\nHost: exa",
        b"\x16\x03\x01\xff\0\r\n",
    ];
    let connect = |opening: &&[u8]| {
        let mut socket = TcpStream::connect_timeout(&loopback(ca.http_port), PATIENCE).unwrap();
        // It may have been shed already.
        let _ = socket.write_all(opening);
        socket
    };
    let flood: Vec<_> = openings.iter().cycle().take(3000).map(connect).collect();
    gate.open();

    renew.wait().expect_success();
    assert_eq!((ca.failed_validations(), ca.issued()), (0, 1));
    drop(flood);
}

#[test]
fn endless_headers_and_silent_clients_are_cut_off() {
    let ca = Pebble::start();
    let host = patient_host(&ca);
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    let connect = || {
        let socket = TcpStream::connect(loopback(ca.http_port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket
    };

    let (mut silent, mut talkative) = (connect(), connect());
    talkative.write_all(b"GET / HTTP/1.1\r\nCookie: ").unwrap();
    let megabyte = vec![b'a'; 1 << 20];
    assert!(
        (0..64).any(|_| talkative.write_all(&megabyte).is_err()),
        "64 MB of header were taken"
    );
    let ending = silent.read_to_end(&mut Vec::new());
    assert!(
        !ending.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        "it was never cut off"
    );

    assert_eq!(http::get(loopback(ca.http_port), "/").unwrap().status, 404);
    gate.open();
    renew.wait().expect_success();
}

/// Waits at a gate for as long as the test needs.
fn patient_host(ca: &Pebble) -> Host {
    let host = Host::new();
    host.configure(
        ca,
        &(certificate("web", &["example.test"]) + "[issuer.pebble]\ntimeout = '5m'"),
    );
    host
}
