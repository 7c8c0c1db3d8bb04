use std::net::{Ipv6Addr, SocketAddr, TcpListener};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{DEADLINE, assert_mentions, exchange, free_address, locate, place, solvers};
use crate::challenge::{Lease, ListenError, Port, Solver, Solvers};
use crate::config::{Http01, Method, TlsAlpn01};

const PATH: &str = "/.well-known/acme-challenge";

fn listen_at(solvers: &Solvers, listen: &[SocketAddr]) {
    solvers.configure(
        &Http01 {
            listen: listen.to_vec(),
            ..Http01::default()
        },
        &TlsAlpn01::default(),
    );
}

async fn start(config: Http01) -> (Solvers, SocketAddr, Lease) {
    let (solvers, address) = (solvers(), free_address());
    solvers.configure(
        &Http01 {
            listen: vec![address],
            ..config
        },
        &TlsAlpn01::default(),
    );
    let lease = solvers.listen(Port::Http).await.unwrap();
    (solvers, address, lease)
}

async fn get(address: SocketAddr, target: &str, host: &str) -> String {
    exchange(
        address,
        &format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"),
    )
    .await
}

#[tokio::test]
async fn an_answer_is_served_from_publishing_to_withdrawal() {
    let (solvers, address, _lease) = start(Http01::default()).await;
    let response = place(&solvers, Method::HttpListener, "a.test", "tok").await;

    let request = |method| format!("{method} {PATH}/tok HTTP/1.1\r\nHost: a.test\r\n");
    let three = format!(
        "{}\r\n{}\r\n{}Connection: close\r\n\r\n",
        request("HEAD"),
        request("GET"),
        request("POST")
    );
    let answers = exchange(address, &three).await;
    assert_eq!(
        (
            answers.matches("200 OK").count(),
            answers.matches("tok.thumb").count()
        ),
        (2, 1),
        "{answers}"
    );
    assert_mentions(&answers, &["405"]);
    assert_mentions(&get(address, "/", "a.test").await, &["404"]);

    solvers.withdraw(&response).await.unwrap();
    assert_mentions(
        &get(address, &format!("{PATH}/tok"), "a.test").await,
        &["404"],
    );
    assert!(
        locate(&solvers, Method::HttpListener, "a.test", "../x")
            .await
            .is_err()
    );
}

#[tokio::test]
async fn stateless_echoes_only_a_well_formed_token() {
    let (solvers, address, _lease) = start(Http01 {
        stateless: true,
        redirect: true,
        ..Http01::default()
    })
    .await;
    solvers.set_stateless(Some("print".into()));
    assert!(
        get(address, &format!("{PATH}/a-Z_9?x"), "a.test")
            .await
            .ends_with("\r\n\r\na-Z_9.print")
    );
    for token in [
        "",
        "%3Cscript%3E",
        "script/x",
        "script.x",
        "script=",
        &"script".repeat(50),
    ] {
        let answer = get(address, &format!("{PATH}/{token}"), "a.test").await;
        assert!(
            answer.starts_with("HTTP/1.1 404") && !answer.contains("script"),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn a_redirect_goes_only_to_a_valid_host() {
    let (_solvers, address, _lease) = start(Http01 {
        redirect: true,
        ..Http01::default()
    })
    .await;
    for (target, host, location) in [
        (
            "/a/b?c=%0d%0a",
            "a.test:8080",
            "https://a.test/a/b?c=%0d%0a",
        ),
        ("//b.test", "[::1]:80", "https://[::1]//b.test"),
        ("http://b.test:81/x", "a.test", "https://b.test/x"),
    ] {
        assert_mentions(
            &get(address, target, host).await,
            &["301", &format!("\r\nLocation: {location}\r\n")],
        );
    }
    assert_mentions(
        &exchange(address, "POST / HTTP/1.0\r\nHost: a.test\r\n\r\n").await,
        &["308"],
    );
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
        let answer = get(address, "/", host).await;
        assert!(
            answer.starts_with("HTTP/1.1 404") && !answer.contains("Location"),
            "{host}: {answer}"
        );
    }
}

#[tokio::test]
async fn the_port_is_free_the_moment_its_last_lease_goes() {
    let (solvers, address, first) = start(Http01::default()).await;
    let mut lease = solvers.listen(Port::Http).await.unwrap();
    drop(first);
    assert_mentions(&get(address, "/", "a").await, &["404"]);
    for _ in 0..50 {
        drop(lease);
        lease = solvers.listen(Port::Http).await.unwrap();
    }
    let mut idle = TcpStream::connect(address).await.unwrap();
    assert_mentions(&get(address, "/", "a").await, &["404"]);

    drop(lease);
    TcpListener::bind(address).unwrap();
    tokio::time::timeout(DEADLINE, solvers.closed())
        .await
        .unwrap();
    assert_eq!(idle.read(&mut [0]).await.unwrap_or(0), 0);
}

#[tokio::test]
async fn a_new_address_is_bound_while_older_leases_keep_theirs() {
    let (solvers, old, old_lease) = start(Http01::default()).await;
    let new = free_address();
    listen_at(&solvers, &[new]);
    let _new_lease = solvers.listen(Port::Http).await.unwrap();
    for address in [old, new] {
        assert_mentions(&get(address, "/", "a").await, &["404"]);
    }
    drop(old_lease);
    solvers.closed().await;
    assert!(TcpStream::connect(old).await.is_err());

    listen_at(&solvers, &[([0, 0, 0, 0], new.port()).into()]);
    assert!(
        solvers.listen(Port::Http).await.is_ok(),
        "our own socket is never in the way"
    );
}

#[tokio::test]
async fn a_port_taken_in_either_family_names_its_holder() {
    let (solvers, v4) = (solvers(), free_address());
    let both = [v4, (Ipv6Addr::LOCALHOST, v4.port()).into()];
    listen_at(&solvers, &both);
    // The second cannot be bound on a host without IPv6.
    for other in both
        .iter()
        .filter_map(|address| TcpListener::bind(address).ok())
    {
        let Err(ListenError::Taken(error)) = solvers.listen(Port::Http).await else {
            panic!("not taken")
        };
        let (address, pid) = (
            other.local_addr().unwrap().to_string(),
            format!("(pid {})", std::process::id()),
        );
        assert_mentions(&error, &[&address, &pid, "webroot", "proxy", "`before`"]);
        socket2::SockRef::from(&other)
            .shutdown(std::net::Shutdown::Both)
            .unwrap();
    }
    assert!(solvers.listen(Port::Http).await.is_ok());
}

#[tokio::test]
async fn idle_slow_and_garbage_connections_do_not_keep_the_ca_out() {
    let (solvers, address, _lease) = start(Http01::default()).await;
    place(&solvers, Method::HttpListener, "a.test", "tok").await;
    let mut flood = Vec::new();
    for opening in ["", "GET / HTTP/1.1\r\nHost: a", "\x16\x03\x01\0"]
        .iter()
        .cycle()
        .take(150)
    {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(opening.as_bytes()).await.unwrap();
        flood.push(stream);
    }
    assert!(
        get(address, &format!("{PATH}/tok"), "a.test")
            .await
            .ends_with("tok.thumb")
    );
    assert_eq!(flood[0].read(&mut [0]).await.unwrap_or(0), 0);
    assert!(
        !get(address, &format!("{PATH}/tok"), &"a".repeat(100_000))
            .await
            .contains("tok.thumb")
    );
}
