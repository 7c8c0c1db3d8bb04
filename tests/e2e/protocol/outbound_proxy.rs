//! Reaching the CA through an HTTP proxy.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use socket2::SockRef;

use super::{beside, web};
use crate::harness::*;

#[test]
fn an_issuers_proxy_is_for_that_issuer_alone() {
    let ca = Pebble::start();
    let host = Host::new();
    let direct = beside(&ca, PebbleOptions::default());
    let tunnel = Tunnel::to(&ca);
    let other = certificate("other", &["other.test"])
        + "issuer = 'direct'\n"
        + &direct.issuer_section("direct");
    host.configure(
        &ca,
        &(web() + "issuer = 'pebble'\n" + &other + &tunnel.issuer_key()),
    );
    host.renew();

    host.assert_issued_by("web", &ca);
    host.assert_issued_by("other", &direct);
    tunnel.assert_led_only_to_its_ca();
}

#[test]
fn an_issuers_proxy_wins_over_the_environment() {
    let ca = Pebble::start();
    let mut host = Host::new();
    let own = Tunnel::to(&ca);
    let general = Tunnel::to(&ca);
    host.configure(&ca, &(web() + &own.issuer_key()));
    host.launcher.env.extend([
        ("HTTPS_PROXY".into(), general.url().into()),
        ("NO_PROXY".into(), "127.0.0.1".into()),
    ]);
    host.renew();

    own.assert_led_only_to_its_ca();
    assert!(general.requests().is_empty());
}

#[test]
fn https_proxy_is_used_with_its_password_which_is_never_shown() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let tunnel = Tunnel::to(&ca);
    host.launcher.env.push((
        "HTTPS_PROXY".into(),
        tunnel.url().replace("//", "//user:sesame@").into(),
    ));
    host.renew();
    tunnel.assert_led_only_to_its_ca();
    assert_eq!(
        tunnel.requests()[0].headers.get("Proxy-Authorization"),
        Some("Basic dXNlcjpzZXNhbWU=")
    );

    ca.proxy.go_down();
    let said = host.force("web").expect_code(1).text() + &host.status().to_string();
    assert!(!said.contains("sesame"), "{said}");
}

#[test]
fn no_proxy_exempts_the_hosts_that_it_lists() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let tunnel = Tunnel::to(&ca);
    host.launcher
        .env
        .push(("https_proxy".into(), tunnel.url().into()));
    Process::run(
        host.command(&["renew"])
            .env("NO_PROXY", "other.test, 127.0.0.1"),
    )
    .expect_success();
    assert!(tunnel.requests().is_empty());

    Process::run(
        host.command(&["renew", "--force", "web"])
            .env("NO_PROXY", "other.test"),
    )
    .expect_success();
    tunnel.assert_led_only_to_its_ca();
}

#[test]
fn a_proxy_that_refuses_is_named_and_not_gone_round() {
    let ca = Pebble::start();
    let host = Host::new();
    let tunnel = Tunnel::allowing(None);
    host.configure(&ca, &(web() + &tunnel.issuer_key()));

    host.run(&["renew"]).expect_code(1).expect_text("proxy");
    assert_eq!(ca.proxy.count(Kind::Any), 0);
}

#[test]
fn verify_never_goes_through_a_proxy() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let tunnel = Tunnel::to(&ca);
    let port = free_port();
    host.renew();
    let nginx = Nginx::serve(&host, port, "web");
    let delivery = format!(
        "services = 'site'\nverify = 'https://{}'\nverify_timeout = '60s'\n",
        loopback(port)
    );
    host.configure(
        &ca,
        &(web() + &delivery + &nginx.service_section("site") + &tunnel.issuer_key()),
    );
    host.launcher.env.extend(
        ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name.into(), tunnel.url().into())),
    );

    host.force("web").expect_success();
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
    tunnel.assert_led_only_to_its_ca();
}

/// A proxy that notes every request, and grants CONNECT (RFC 9110, section 9.3.6) to one address
/// at most.
struct Tunnel {
    listener: Arc<TcpListener>,
    allowed: Option<SocketAddr>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Tunnel {
    fn to(ca: &Pebble) -> Self {
        Self::allowing(Some(loopback(ca.proxy.port())))
    }

    fn allowing(allowed: Option<SocketAddr>) -> Self {
        let listener = Arc::new(TcpListener::bind(loopback(free_port())).unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let accepting = listener.clone();
        let noted = requests.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                let noted = noted.clone();
                thread::spawn(move || relay(&client, allowed, &noted));
            }
        });
        Self {
            listener,
            allowed,
            requests,
        }
    }

    fn url(&self) -> String {
        format!("http://{}", self.listener.local_addr().unwrap())
    }

    fn issuer_key(&self) -> String {
        format!("[issuer.pebble]\nproxy = '{}'\n", self.url())
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    fn assert_led_only_to_its_ca(&self) {
        let mut asked: Vec<_> = self
            .requests()
            .iter()
            .map(|asked| format!("{} {}", asked.method, asked.path))
            .collect();
        asked.dedup();
        assert_eq!(asked, [format!("CONNECT {}", self.allowed.unwrap())]);
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // Ends the blocked `accept`.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

fn relay(
    mut client: &TcpStream,
    allowed: Option<SocketAddr>,
    noted: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    let mut from_client = BufReader::new(client);
    let request = Request::read_from(&mut from_client)?;
    noted.lock().unwrap().push(request.clone());
    let Some(target) =
        allowed.filter(|target| request.method == "CONNECT" && request.path == target.to_string())
    else {
        return client.write_all(&Answer::new(403, "text/plain", "not there").to_bytes());
    };
    let server = TcpStream::connect(target)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut from_client, &mut &server).and(server.shutdown(Shutdown::Both))
        });
        io::copy(&mut &server, &mut client).and(client.shutdown(Shutdown::Both))
    })
}
