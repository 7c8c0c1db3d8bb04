//! Alerts by webhook.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread::JoinHandle;

use serde_json::Value;

use super::alerts::in_trouble;
use super::scene::*;
use crate::harness::*;

/// Answers one request with each status. Like many servers, it repeats the path in its answer.
fn receiver(statuses: &'static [u16]) -> (SocketAddr, JoinHandle<Vec<Request>>) {
    let listener = TcpListener::bind(loopback(free_port())).unwrap();
    let address = listener.local_addr().unwrap();
    let answer = move |status: &u16| {
        let (mut stream, _) = listener.accept().unwrap();
        let request = Request::read_from(&mut BufReader::new(&stream)).unwrap();
        stream
            .write_all(&Answer::new(*status, "text/plain", request.path.clone()).to_bytes())
            .unwrap();
        request
    };
    (
        address,
        std::thread::spawn(move || statuses.iter().map(answer).collect()),
    )
}

#[test]
fn a_webhook_is_retried_by_itself_and_its_url_stays_secret() {
    let (address, received) = receiver(&[500, 404, 200, 200]);
    let mut host = host_with(&web(&format!("{ALERT}webhook_file = 'url'\n")));
    host.write("url", format!("http://{address}/hooks/hunter2\n"));
    let mut daemon = in_trouble(&mut host);
    daemon.wait_for_log("sent an alert to the webhook");
    delete(&host, "broken");
    host.renew();
    wait_until("the recovery has arrived", || received.is_finished());
    wait_for_alert(&host, "recovered");

    let requests = received.join().unwrap();
    let bodies: Vec<Value> = requests
        .iter()
        .map(|request| serde_json::from_slice(&request.body).unwrap())
        .collect();
    assert_eq!(
        events(&bodies),
        ["problem", "problem", "problem", "recovered"]
    );
    assert_eq!(events(&alerts(&host)), ["problem", "recovered"]);
    assert!(
        bodies[0]["text"]
            .as_str()
            .unwrap()
            .contains("web is undelivered")
    );
    let Request {
        method,
        path,
        headers,
        ..
    } = &requests[0];
    assert_eq!(
        (&**method, &**path, headers.get("Content-Type")),
        ("POST", "/hooks/hunter2", Some("application/json"))
    );
    let seen =
        daemon.stop().text() + &host.read("state/status.json") + &host.read("state/alerts.json");
    assert!(
        seen.contains("answered 500") && !seen.contains("hunter2"),
        "{seen}"
    );
}

#[test]
fn a_test_alert_uses_the_password_in_the_url_and_never_shows_it() {
    let (address, received) = receiver(&[204, 403]);
    let host = host_with(&web(&format!(
        "[alert]\nwebhook = 'http://me:hunter%402@{address}/hunter2?a=b'\n"
    )));
    host.run(&["alert", "test"])
        .expect_success()
        .expect_text("to the webhook");
    let refused = host
        .run(&["alert", "test"])
        .expect_code(1)
        .expect_text("403");
    let request = received.join().unwrap().remove(0);
    assert_eq!(
        (&*request.path, request.headers.get("Authorization")),
        ("/hunter2?a=b", Some("Basic bWU6aHVudGVyQDI="))
    );
    let gone = host
        .run(&["alert", "test"])
        .expect_code(1)
        .expect_text("the webhook failed");
    assert!(!(refused.text() + &gone.text()).contains("hunter"));
}
