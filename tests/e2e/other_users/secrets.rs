//! What must not show in an error, or go to a proxy.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn secrets_and_keys_that_a_failing_hook_prints_are_blanked() {
    let hook = "deploy_hook = 'echo \"token $TOKEN, $(cat url)\"; cat \"$RENEWED_LINEAGE/privkey.pem\"; exit 1'\n";
    let dns = "[dns.unused]\nprovider = 'cloudflare'\napi_token_env = 'TOKEN'\n";
    let mut host = host_with_web(&format!("{hook}{dns}[alert]\nwebhook_file = 'url'\n"));
    host.write("url", format!("http://{}/hunter3\n", loopback(free_port())));
    host.launcher
        .env
        .push(("TOKEN".into(), "hunter2-token".into()));

    let log = host.run(&["renew"]).expect_code(1).text();

    assert_error(
        &host.assert_state("web", "undelivered"),
        &["token [secret], [secret] [secret]"],
    );
    let seen = log + &host.read("state/status.json") + &host.run(&["history", "web"]).text();
    assert!(
        !seen.contains("hunter") && !seen.contains("PRIVATE KEY"),
        "{seen}"
    );
}

#[test]
fn a_proxy_of_another_kind_than_http_is_refused_and_never_sees_the_password() {
    let (ca, proxy) = (
        Pebble::start(),
        TcpListener::bind(loopback(free_port())).unwrap(),
    );
    proxy.set_nonblocking(true).unwrap();
    for scheme in ["https", "socks5", "SOCKS5H"] {
        let mut host = Host::with_web(&ca);
        let url = format!("{scheme}://me:hunter2@{}", proxy.local_addr().unwrap());
        host.launcher.env.push(("HTTPS_PROXY".into(), url.into()));

        let refusal = host
            .run(&["renew"])
            .expect_code(1)
            .expect_text("only http:// proxies");

        assert!(!refusal.text().contains("hunter2"), "{refusal}");
    }
    assert_eq!(proxy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(ca.proxy.count(Kind::Any), 0);
}

#[test]
fn an_argument_cannot_drive_the_terminal_or_forge_a_line() {
    let (host, odd) = (issued_web(""), "a\x1b[2J\nerror: forged");
    let (option, file) = (format!("--{odd}"), format!("{odd}/file"));
    let commands: [&[&str]; 7] = [
        &[odd],
        &["status", odd],
        &["status", &option],
        &["check", "--config", odd],
        &["restore", odd],
        &["backup", &file],
        &["backup", odd],
    ];
    for args in commands {
        let text = host.spawn(args).wait().text();
        assert!(
            text.contains("forged") && !text.contains('\x1b') && !text.contains("\nerror: forged"),
            "{text:?}"
        );
    }
}
