//! Which ports are asked, and when.

use std::io::{BufReader, Write};
use std::os::unix::fs::chown;
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::json;

use super::scene::*;
use crate::delivery::scene::*;
use crate::delivery::servers::system_user;
use crate::harness::*;
use crate::web_servers::stock::{Server, with_stock};

/// Its arguments are `PORT:KIND`. It notes each connection in `visits`. At SIGHUP, it loads
/// `served.pem`, unless the file `deaf` exists.
const APP: &str = r#"
import os, signal, socket, ssl, sys, threading, time

def load(*_):
    global context
    if not os.path.exists("deaf"):
        fresh = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        fresh.load_cert_chain("served.pem")
        context = fresh

def talk(client, kind):
    try:
        if kind == "tls":
            client = context.wrap_socket(client, server_side=True)
        if kind == "ssh":
            client.sendall(b"SSH-2.0-test\r\n")
        while client.recv(4096):
            pass
    except OSError:
        pass
    client.close()

def serve(listener, kind):
    while True:
        client, _ = listener.accept()
        with open("visits", "a") as visits:
            print(kind, file=visits)
        threading.Thread(target=talk, args=(client, kind)).start()

load()
signal.signal(signal.SIGHUP, load)
for argument in sys.argv[1:]:
    port, kind = argument.split(":")
    listener = socket.create_server(("127.0.0.1", int(port)))
    threading.Thread(target=serve, args=(listener, kind), daemon=True).start()
with open("app.pid", "w") as file:
    print(os.getpid(), file=file)
print("up", flush=True)
while True:
    time.sleep(0.02)
"#;

const SERVICE: &str = "[service.app]\npid_file = 'app.pid'\n";

fn app(host: &Host, ports: &[(u16, &str)]) -> Process {
    start_app(host, command("python3"), ports)
}

fn start_app(host: &Host, mut python: Command, ports: &[(u16, &str)]) -> Process {
    python
        .arg(host.write("app.py", APP))
        .args(ports.iter().map(|(port, kind)| format!("{port}:{kind}")))
        .current_dir(host.path(""));
    let mut app = Process::spawn(&mut python);
    app.wait_for_log("up");
    app
}

fn visits(host: &Host, kind: &str) -> usize {
    let visits = host.lines("visits");
    visits.iter().filter(|visit| *visit == kind).count()
}

fn serve_copy_of(host: &Host, name: &str) {
    let pair = ["privkey.pem", "fullchain.pem"].map(|file| host.read(host.file(name, file)));
    host.write("served.pem", pair.concat());
}

#[test]
fn a_port_without_tls_is_asked_once_for_all_certificates() {
    let served = output("served.pem", "combined");
    let host = issued_web(&served);
    let port = free_port();
    let _app = app(
        &host,
        &[(port, "tls"), (free_port(), "silent"), (free_port(), "ssh")],
    );

    let others: String = (0..8)
        .map(|number| certificate(&format!("c{number}"), &[&format!("c{number}.test")]))
        .map(|section| section + "services = 'app'\n")
        .collect();
    let unwatched = others.replace("services = 'app'\n", "");
    declare_web(&host, &format!("{served}{unwatched}"));
    host.renew();
    declare_web(
        &host,
        &format!("services = 'app'\n{served}{others}{SERVICE}"),
    );
    host.renew();

    let entry = host.assert_state("web", "ok");
    assert_eq!(seen_at(&entry), [loopback(port).to_string()]);
    assert!(seen_at(&host.assert_state("c0", "ok")).is_empty());
    assert_eq!([visits(&host, "silent"), visits(&host, "ssh")], [1, 1]);

    let before = visits(&host, "tls");
    host.renew();
    assert_eq!(visits(&host, "tls") - before, 9, "one for each certificate");
    host.force("web").expect_success();
    assert_eq!([visits(&host, "silent"), visits(&host, "ssh")], [1, 1]);
}

#[test]
fn a_server_that_is_pointed_at_the_files_later_is_verified_from_then_on() {
    let stranger = issued_web("");
    serve_copy_of(&stranger, "web");
    let host = host_with_web(&format!(
        "services = 'app'\nverify_timeout = '1s'\n{SERVICE}"
    ));
    host.write("served.pem", stranger.read("served.pem"));
    let first_port = free_port();
    let mut server = app(&host, &[(first_port, "tls")]);

    host.run(&["renew"]).expect_code(1);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["another certificate", "verify = false"]);

    let reload = |server: &mut Process, expected: &Host| {
        server.signal(Signal::SIGHUP);
        wait_until("it has reloaded", || {
            served(first_port, NAME).is_ok_and(|leaf| leaf == expected.leaf("web"))
        });
    };
    serve_copy_of(&host, "web");
    reload(&mut server, &host);
    host.renew();
    let entry = host.assert_state("web", "ok");
    assert_eq!(seen_at(&entry), [loopback(first_port).to_string()]);

    host.write("served.pem", stranger.read("served.pem"));
    reload(&mut server, &stranger);
    host.run(&["renew"]).expect_code(1);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["another certificate", &first_port.to_string()]);

    // It stops, and another program takes its port.
    server.kill();
    let neighbour = Neighbour::at(&loopback(first_port).to_string());
    host.run(&["renew"]);
    serve_copy_of(&host, "web");
    let second_port = free_port();
    let _server = app(&host, &[(second_port, "tls")]);
    host.run(&["deploy", "web"]).expect_success();

    let entry = host.assert_state("web", "ok");
    assert_eq!(seen_at(&entry), [loopback(second_port).to_string()]);
    neighbour.assert_untouched();
}

#[test]
fn a_server_that_stays_on_the_placeholder_is_caught() {
    let ca = Pebble::start();
    let host = Host::new();
    let served = output("served.pem", "combined");
    let keys = "placeholder = true\nservices = 'app'\nverify_timeout = '1s'\n";
    host.configure(&ca, &web(&format!("{keys}{served}{SERVICE}")));
    ca.proxy.go_down();
    host.run(&["renew"]).expect_code(1);
    let _app = app(&host, &[(free_port(), "tls")]);
    host.write("deaf", "");

    ca.proxy.come_back();
    host.run(&["renew"]).expect_code(1);

    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["still serves the placeholder"]);
}

#[test]
fn a_revision_from_before_a_rename_is_known() {
    let host = issued_web("");
    serve_copy_of(&host, "web");
    let port = free_port();
    let _app = app(&host, &[(port, "tls")]);
    host.force("web").expect_success();

    let keys = "services = 'app'\nverify_timeout = '1s'\n";
    host.configure_local(&format!("{}{keys}{SERVICE}", certificate("new", &[NAME])));
    host.run(&["renew"]).expect_code(1);

    let entry = host.assert_state("new", "undelivered");
    assert_error(&entry, &[&loopback(port).to_string()]);
}

#[test]
fn a_container_is_asked_where_it_publishes_its_port() {
    let served = output("served.pem", "combined");
    let host = issued_web(&served);
    let port = free_port();
    let _app = app(&host, &[(port, "tls")]);

    let description = json!({
        "State": { "Running": true },
        "Config": { "Image": "example.test/shop:1" },
        "NetworkSettings": { "Ports": {
            "443/tcp": [{ "HostIp": "127.0.0.1", "HostPort": port.to_string() }],
            "9000/tcp": null,
        }},
    });
    let engine = UnixListener::bind(host.path("engine.sock")).unwrap();
    std::thread::spawn(move || {
        for mut client in engine.incoming().flatten() {
            Request::read_from(&mut BufReader::new(&client)).unwrap();
            let answer = Answer::new(200, "application/json", description.to_string());
            client.write_all(&answer.to_bytes()).unwrap();
        }
    });

    let service = "[service.shop]\ncontainer = 'shop'\nsocket = 'engine.sock'\n";
    declare_web(
        &host,
        &format!("services = 'shop'\nverify_timeout = '1s'\n{served}{service}"),
    );
    host.renew();
    let entry = host.assert_state("web", "ok");
    assert_eq!(seen_at(&entry), [loopback(port).to_string()]);

    // The engine only says that it has sent the signal.
    host.force("web").expect_code(1);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["still serves revision 1"]);
}

#[test]
fn an_address_of_nginx_that_another_program_holds_gets_no_connection() {
    assert_taken_port_is_left_alone("services = 'nginx'");
}

#[test]
fn nor_does_such_an_address_of_an_attached_site() {
    assert_taken_port_is_left_alone("web_server = 'nginx'");
}

fn assert_taken_port_is_left_alone(key: &str) {
    with_stock(Server::Nginx, |nginx| {
        let host = issued_web("");
        let site = |more: &str| {
            let [chain, key] = ["fullchain.pem", "privkey.pem"].map(|file| host.file("web", file));
            let site = format!(
                "server {{ listen 443 ssl; {more} server_name {NAME};\n\
                 ssl_certificate {chain:?}; ssl_certificate_key {key:?}; }}\n"
            );
            nginx.write("sites-enabled/web", site);
        };
        site("");
        nginx.start();
        let neighbour = Neighbour::at("0.0.0.0:8443");
        site("listen 8443 ssl;");
        declare_web(&host, &format!("{key}\nverify_timeout = '1s'"));

        host.force("web").expect_code(1);

        let entry = host.assert_state("web", "undelivered");
        let stale = "127.0.0.1:443 still serves revision 1";
        assert_error(&entry, &[stale, "cannot listen on 127.0.0.1:8443"]);
        neighbour.assert_untouched();
    });
}

#[test]
fn without_root_the_ports_of_a_unit_are_known_by_its_control_group() {
    with_units(|| {
        let mut host = Host::new();
        let (user, group) = system_user("nobody");
        chown(host.path(""), Some(user), Some(group)).unwrap();
        // The build's folder may be closed to other users.
        let binary = host.path("certkeeper");
        std::fs::copy(env!("CARGO_BIN_EXE_certkeeper"), &binary).unwrap();
        host.launcher.binary = Some(binary);
        let ids = [format!("--reuid={user}"), format!("--regid={group}")];
        let words = ["setpriv", &ids[0], &ids[1], "--clear-groups"];
        host.launcher.wrapper = words.map(Into::into).into();

        let served = output("served.pem", "combined");
        declare_web(&host, &served);
        host.renew();
        let neighbour = Neighbour::at("127.0.0.1:8443");
        let group = ControlGroup::new(&host);
        let mut in_group = command("sh");
        in_group
            .args(["-c", "echo $$ > \"$0\"; exec python3 \"$@\""])
            .arg(group.members_file());
        let _app = start_app(&host, in_group, &[(443, "tls")]);
        unit("app.service", &format!("ControlGroup={}\n", group.path), "");

        let keys = "services = 'app'\nverify_timeout = '1s'\n";
        declare_web(
            &host,
            &format!("{keys}{served}[service.app]\nunit = 'app.service'\n"),
        );
        host.renew();
        assert_eq!(seen_at(&host.assert_state("web", "ok")), ["127.0.0.1:443"]);

        host.force("web").expect_code(1);
        host.assert_state("web", "undelivered");
        neighbour.assert_untouched();
    });
}

#[test]
fn a_unit_that_comes_back_without_its_port_or_has_failed_is_not_ok() {
    with_units(|| {
        let served = output("served.pem", "combined");
        let host = issued_web(&served);
        let runs_as = |app: &Process| unit("app.service", &format!("MainPID={}\n", app.id()), "");
        let keys = "services = 'app'\nverify_timeout = '1s'\n";
        declare_web(
            &host,
            &format!("{keys}{served}[service.app]\nunit = 'app.service'\n"),
        );
        let mut first = app(&host, &[(443, "tls")]);
        runs_as(&first);
        host.renew();

        let without_port = app(&host, &[]);
        let restart = format!(
            "echo MainPID={} > /run/units/app.service",
            without_port.id()
        );
        unit(
            "app.service",
            &format!("MainPID={}\n", first.id()),
            &restart,
        );
        for command in [&["renew", "--force", "web"][..], &["renew"]] {
            host.run(command).expect_code(1);
            let entry = host.assert_state("web", "undelivered");
            assert_error(&entry, &["no longer listens on 127.0.0.1:443"]);
        }

        first.kill();
        let mended = app(&host, &[(443, "tls")]);
        runs_as(&mended);
        host.run(&["deploy", "web"]).expect_success();

        unit("app.service", "ActiveState=failed\n", "");
        host.run(&["renew"]).expect_code(1);
        let entry = host.assert_state("web", "undelivered");
        assert_error(&entry, &["app.service has failed"]);
    });
}
