//! An `add` that is stopped while it compares the answers, or whose order fails.

use std::net::{TcpListener, TcpStream};

use super::steps::{NAME, add_web, with_nginx};
use crate::harness::{Process, is_listening, wait_for};
use crate::web_servers::scene::Scene;

/// Over HTTPS, a backend gets the request, and keeps it waiting.
const WAITS_OVER_TLS: &str = r"
server {
    listen 80;
    server_name example.test;
    root /var/www/site;
    location / {
        if ($https) { proxy_pass http://127.0.0.1:8081; }
    }
}
";

/// Returns once the edit is live, and not proved.
fn add_until_it_compares(scene: &Scene<'_>, words: &[&str]) -> (Process, TcpStream) {
    let backend = TcpListener::bind("127.0.0.1:8081").unwrap();
    backend.set_nonblocking(true).unwrap();
    scene.stock.start();

    let add = scene.host.spawn(&[&["add", "--nginx"], words].concat());
    let (request, _) = wait_for("HTTPS is asked for", || backend.accept().ok());
    (add, request)
}

#[test]
fn a_signal_puts_everything_back() {
    with_nginx(|scene| {
        scene.stock.add_site("web", WAITS_OVER_TLS);
        let tree = scene.stock.tree();
        let (mut add, _request) = add_until_it_compares(scene, &["web", NAME]);

        add.stop().expect_code(1).expect_text("interrupted");

        scene.stock.assert_tree(&tree);
        assert!(!scene.host.path("conf.d/web.toml").exists());
        assert!(!is_listening(443));
    });
}

#[test]
fn after_a_crash_status_tells_of_the_edit_and_all_finishes_it() {
    with_nginx(|scene| {
        scene.stock.add_site("web", WAITS_OVER_TLS);
        let (mut add, request) = add_until_it_compares(scene, &["--all"]);
        add.kill();
        drop(request);

        let cut_off = "cut off before it was proved";
        scene.host.run(&["status"]).expect_text(cut_off);
        scene
            .host
            .run(&["add", "--nginx", "--all", "--force"])
            .expect_success()
            .expect_text("took back an interrupted edit")
            .expect_text("now serves it over HTTPS");

        assert!(!scene.host.run(&["status"]).text().contains(cut_off));
        assert_eq!(scene.ca.orders(), 1);
    });
}

#[test]
fn a_failed_first_order_leaves_nothing_in_status() {
    with_nginx(|scene| {
        scene.add_plain_site("web", NAME);
        scene.stock.start();
        scene.ca.dns.servfail(NAME);

        scene.add("web", &[NAME]).expect_code(1);

        assert_eq!(scene.host.status()["certificates"], serde_json::json!([]));
    });
}

#[test]
fn a_limit_on_requests_is_no_difference_and_does_not_fail_the_order() {
    with_nginx(|scene| {
        let site = r"
            limit_req_zone $server_name zone=visitors:1m rate=1r/s;
            server {
                listen 80;
                server_name example.test;
                root /var/www/site;
                limit_req zone=visitors burst=5 nodelay;
                location /a { }
                location /b { }
                location /c { }
            }";
        scene.stock.add_site("web", site);
        scene.stock.start();

        add_web(scene, &[]);
    });
}
