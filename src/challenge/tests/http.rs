use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener};
use std::process;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{DEADLINE, assert_mentions, free_address, locate, locate_and_publish, solvers};
use crate::challenge::{Lease, ListenError, Port, Solver, Solvers};
use crate::config::{Http01, Method, TlsAlpn01};

const PATH: &str = "/.well-known/acme-challenge";

struct Server {
    solvers: Solvers,
    address: SocketAddr,
    lease: Lease,
}

async fn start(mut config: Http01) -> Server {
    let solvers = solvers();
    let address = free_address();
    config.listen = vec![address];
    solvers.configure(&config, &TlsAlpn01::default());

    Server {
        lease: solvers.listen(Port::Http).await.unwrap(),
        solvers,
        address,
    }
}

fn set_addresses(solvers: &Solvers, addresses: &[SocketAddr]) {
    let config = Http01 {
        listen: addresses.to_vec(),
        ..Http01::default()
    };
    solvers.configure(&config, &TlsAlpn01::default());
}

/// Sends the bytes, and gives all that comes back before the server closes.
async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let _ = stream.write_all(request.as_bytes()).await;

    let mut answer = Vec::new();
    let _ = timeout(DEADLINE, stream.read_to_end(&mut answer))
        .await
        .unwrap();
    String::from_utf8_lossy(&answer).into()
}

async fn get(address: SocketAddr, target: &str, host: &str) -> String {
    let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    exchange(address, &request).await
}

async fn get_token(address: SocketAddr, token: &str) -> String {
    get(address, &format!("{PATH}/{token}"), "a.test").await
}

async fn assert_is_served(address: SocketAddr) {
    assert_mentions(&get(address, "/", "a.test").await, &["404"]);
}

async fn assert_was_closed(stream: &mut TcpStream) {
    assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn a_response_is_served_from_publishing_to_withdrawal() {
    let server = start(Http01::default()).await;
    let solvers = &server.solvers;
    let response = locate_and_publish(solvers, Method::HttpListener, "a.test", "tok").await;

    let [head, get, post] = ["HEAD", "GET", "POST"]
        .map(|method| format!("{method} {PATH}/tok HTTP/1.1\r\nHost: a.test\r\n"));
    let pipelined = format!("{head}\r\n{get}\r\n{post}Connection: close\r\n\r\n");
    let answers = exchange(server.address, &pipelined).await;
    assert_eq!(answers.matches("200 OK").count(), 2, "{answers}");
    assert_eq!(answers.matches("tok.thumb").count(), 1, "{answers}");
    assert_mentions(&answers, &["405"]);
    assert_is_served(server.address).await;

    solvers.withdraw(&response).await.unwrap();
    assert_mentions(&get_token(server.address, "tok").await, &["404"]);

    let bad_token = locate(solvers, Method::HttpListener, "a.test", "../x").await;
    assert!(bad_token.is_err());
}

#[tokio::test]
async fn stateless_echoes_only_a_well_formed_token() {
    let config = Http01 {
        stateless: true,
        redirect: true,
        ..Http01::default()
    };
    let server = start(config).await;
    server.solvers.set_stateless(Some("print".into()));

    let answer = get_token(server.address, "a-Z_9?x").await;
    assert!(answer.ends_with("\r\n\r\na-Z_9.print"), "{answer}");

    let too_long = "script".repeat(50);
    for token in [
        "",
        "%3Cscript%3E",
        "script/x",
        "script.x",
        "script=",
        &too_long,
    ] {
        let answer = get_token(server.address, token).await;
        assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
        assert!(!answer.contains("script"), "{answer}");
    }
}

#[tokio::test]
async fn a_redirect_goes_only_to_a_valid_host() {
    let config = Http01 {
        redirect: true,
        ..Http01::default()
    };
    let server = start(config).await;

    for (target, host, location) in [
        ("/a/b?c=%0d%0a", "a.test:8080", "a.test/a/b?c=%0d%0a"),
        ("//b.test", "[::1]:80", "[::1]//b.test"),
        ("http://b.test:81/x", "a.test", "b.test/x"),
    ] {
        let answer = get(server.address, target, host).await;
        let header = format!("\r\nLocation: https://{location}\r\n");
        assert_mentions(&answer, &["301", &header]);
    }

    let post = "POST / HTTP/1.0\r\nHost: a.test\r\n\r\n";
    assert_mentions(&exchange(server.address, post).await, &["308"]);

    for host in [
        "",
        "a.test/x",
        "a.test@b.test",
        "a.test@a.test",
        "a b",
        "a%0d%0a",
        "a:x",
        "[x]",
        "a\r\nHost: b",
    ] {
        let answer = get(server.address, "/", host).await;
        assert!(answer.starts_with("HTTP/1.1 404"), "{host}: {answer}");
        assert!(!answer.contains("Location"), "{host}: {answer}");
    }
}

#[tokio::test]
async fn the_port_is_free_the_moment_its_last_lease_goes() {
    let server = start(Http01::default()).await;
    let mut lease = server.solvers.listen(Port::Http).await.unwrap();
    drop(server.lease);
    assert_is_served(server.address).await;

    for _ in 0..50 {
        drop(lease);
        lease = server.solvers.listen(Port::Http).await.unwrap();
    }
    let mut idle = TcpStream::connect(server.address).await.unwrap();
    assert_is_served(server.address).await;

    drop(lease);
    TcpListener::bind(server.address).unwrap();
    timeout(DEADLINE, server.solvers.closed()).await.unwrap();
    assert_was_closed(&mut idle).await;
}

#[tokio::test]
async fn a_new_address_is_bound_while_older_leases_keep_theirs() {
    let old = start(Http01::default()).await;
    let solvers = old.solvers;

    let new_address = free_address();
    set_addresses(&solvers, &[new_address]);
    let _new_lease = solvers.listen(Port::Http).await.unwrap();
    assert_is_served(old.address).await;
    assert_is_served(new_address).await;

    drop(old.lease);
    solvers.closed().await;
    assert!(TcpStream::connect(old.address).await.is_err());

    set_addresses(&solvers, &[([0, 0, 0, 0], new_address.port()).into()]);
    assert!(
        solvers.listen(Port::Http).await.is_ok(),
        "our own socket is never in the way"
    );
}

#[tokio::test]
async fn a_port_taken_in_either_family_names_its_holder() {
    let solvers = solvers();
    let v4 = free_address();
    let v6 = SocketAddr::from((Ipv6Addr::LOCALHOST, v4.port()));
    set_addresses(&solvers, &[v4, v6]);

    for address in [v4, v6] {
        let other = match TcpListener::bind(address) {
            // This host has no IPv6.
            Err(_) if address.is_ipv6() => continue,
            bound => bound.unwrap(),
        };

        let Err(error @ ListenError::Taken(_)) = solvers.listen(Port::Http).await else {
            panic!("{address} is not taken")
        };
        let pid = format!("(pid {})", process::id());
        assert_mentions(
            &error.to_string(),
            &[&address.to_string(), &pid, "webroot", "proxy", "`before`"],
        );
        SockRef::from(&other).shutdown(Shutdown::Both).unwrap();
    }
    assert!(solvers.listen(Port::Http).await.is_ok());
}

#[tokio::test]
async fn idle_slow_and_garbage_connections_do_not_keep_the_ca_out() {
    let server = start(Http01::default()).await;
    locate_and_publish(&server.solvers, Method::HttpListener, "a.test", "tok").await;

    let mut flood = Vec::new();
    for opening in ["", "GET / HTTP/1.1\r\nHost: a", "\x16\x03\x01\0"].repeat(50) {
        let mut stream = TcpStream::connect(server.address).await.unwrap();
        stream.write_all(opening.as_bytes()).await.unwrap();
        flood.push(stream);
    }

    let answer = get_token(server.address, "tok").await;
    assert!(answer.ends_with("tok.thumb"), "{answer}");
    assert_was_closed(&mut flood[0]).await;

    let huge_host = "a".repeat(100_000);
    let answer = get(server.address, &format!("{PATH}/tok"), &huge_host).await;
    assert!(!answer.contains("tok.thumb"));
}
