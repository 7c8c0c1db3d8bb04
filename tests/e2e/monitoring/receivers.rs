//! Alerts in each receiver's own form, and the heartbeat. Alertmanager and ntfy are real.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::alerts::in_trouble;
use super::scene::*;
use crate::harness::*;

fn recorder() -> (SocketAddr, Arc<Mutex<Vec<Request>>>) {
    let (listener, requests) = (
        TcpListener::bind(loopback(free_port())).unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let (address, received) = (listener.local_addr().unwrap(), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            received
                .lock()
                .unwrap()
                .extend(Request::read_from(&mut BufReader::new(&stream)));
            let _ = stream.write_all(&Answer::new(202, "text/plain", "").to_bytes());
        }
    });
    (address, requests)
}

fn alertmanager(host: &Host, address: SocketAddr) -> Process {
    let config = host.write(
        "alertmanager.yml",
        "route: { receiver: none }\nreceivers: [{ name: none }]\n",
    );
    let mut server = command("prometheus-alertmanager");
    server
        .arg("--config.file")
        .arg(config)
        .arg("--storage.path")
        .arg(host.path("alertmanager"));
    server.args([
        "--cluster.listen-address=",
        &format!("--web.listen-address={address}"),
    ]);
    let mut process = Process::spawn(&mut server);
    process.wait_for_port(address.port());
    process
}

#[test]
fn alertmanager_has_the_alert_until_it_is_over_even_after_a_restart() {
    let address = loopback(free_port());
    let mut host = host_with(&web(&format!(
        "{ALERT}format = 'alertmanager'\nwebhook = 'http://{address}/api/v2/alerts'\n"
    )));
    let mut server = alertmanager(&host, address);
    let firing = || {
        http::get(address, "/api/v2/alerts")
            .unwrap()
            .json()
            .as_array()
            .unwrap()
            .clone()
    };
    let mut daemon = in_trouble(&mut host);
    let alert = wait_for("it fires", || firing().pop());
    assert_eq!(
        (
            &alert["labels"]["certificate"],
            &alert["labels"]["severity"]
        ),
        (&"web".into(), &"warning".into())
    );

    daemon.stop();
    server.kill();
    let _server = alertmanager(&host, address);
    host.run(&["renew"]).expect_code(1);
    assert_eq!(firing().len(), 1);

    // Alertmanager ends an alert by its own clock.
    host.set_clock(0);
    delete(&host, "broken");
    host.renew();
    wait_until("it is resolved", || firing().is_empty());
}

#[test]
fn ntfy_shows_the_text_with_a_title_and_a_priority() {
    let address = loopback(free_port());
    let mut host = host_with(&web(&format!(
        "{ALERT}format = 'ntfy'\nwebhook = 'http://{address}/certs'\n"
    )));
    let config = host.write("ntfy.yml", format!("listen-http: '{address}'\n"));
    let mut server = Process::spawn(command("ntfy").args(["serve", "--config"]).arg(config));
    server.wait_for_port(address.port());
    in_trouble(&mut host).wait_for_log("sent an alert to the webhook");
    let shown = wait_for("it is listed", || {
        serde_json::from_slice::<Value>(&http::get(address, "/certs/json?poll=1").ok()?.body).ok()
    });
    assert_eq!(
        (&shown["title"], &shown["priority"]),
        (&"certkeeper: warning".into(), &4.into())
    );
    assert!(
        shown["message"]
            .as_str()
            .unwrap()
            .contains("web is undelivered"),
        "{shown}"
    );
}

#[test]
fn pagerduty_has_the_incident_of_a_retired_certificate_resolved() {
    let (address, requests) = recorder();
    let alert = format!(
        "{ALERT}format = 'pagerduty'\nwebhook = 'http://{address}/v2/enqueue'\nrouting_key_file = 'key'\n"
    );
    let mut host = host_with(&web(&alert));
    host.write("key", "0123456789abcdef0123456789abcdef\n");
    let mut daemon = in_trouble(&mut host);
    daemon.wait_for_log("sent an alert to the webhook");
    wait_for_alert(&host, "problem");
    host.configure_local(&alert);
    daemon.signal(Signal::SIGHUP);
    let event = |number: usize| {
        serde_json::from_slice::<Value>(&requests.lock().unwrap().get(number)?.body).ok()
    };
    let (resolve, trigger) = (wait_for("it is resolved", || event(1)), event(0).unwrap());
    assert_eq!(
        (&trigger["event_action"], &resolve["event_action"]),
        (&"trigger".into(), &"resolve".into())
    );
    assert_eq!(
        (&resolve["dedup_key"], &resolve["routing_key"]),
        (&trigger["dedup_key"], &host.read("key").trim().into())
    );
    assert_eq!(events(&alerts(&host)), ["problem"]);
}

#[test]
fn the_heartbeat_is_fetched_only_while_all_is_healthy() {
    let (address, requests) = recorder();
    let host = host_with(&web("[alert]\nheartbeat_file = 'ping.url'\n"));
    host.write("ping.url", format!("http://{address}/ping/secret\n"));
    let beats = || {
        requests
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.method == "GET" && it.path == "/ping/secret")
            .count()
    };
    host.renew();
    assert_eq!(beats(), 1);

    host.write("broken", "");
    host.run(&["renew", "--force", "web"]).expect_code(1);
    let _daemon = host.daemon();
    host.run(&["renew"]).expect_code(1);
    assert_eq!(beats(), 1);

    delete(&host, "broken");
    host.renew();
    wait_until("the daemon beats", || beats() == 2);
}

#[test]
fn one_edit_starts_every_part_of_the_monitoring() {
    let host = host_with(&web(""));
    let _daemon = host.daemon();
    host.wait_for_state("web", "ok");

    let metrics = loopback(free_port());
    let (receiver, requests) = recorder();
    let monitoring = format!(
        "{}textfile = 'metrics.prom'\n{ALERT}\
         webhook = 'http://{receiver}/alert'\nheartbeat = 'http://{receiver}/ping'\n",
        listen(metrics)
    );
    host.configure_local(&web(&monitoring));
    host.run(&["reload"]).expect_success();

    wait_until("it serves metrics", || !scrape(metrics).is_empty());
    wait_until("it writes them", || host.path("metrics.prom").exists());
    wait_until("it beats", || !requests.lock().unwrap().is_empty());
}
