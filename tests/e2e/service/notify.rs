//! The protocol of sd_notify(3), with the test in systemd's place.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::harness::*;

struct Manager {
    socket: UnixDatagram,
    /// Every assignment so far, and how many of them a wait has passed.
    heard: Vec<String>,
    passed: usize,
}

impl Manager {
    /// `address` is a path, or `@` and an abstract name.
    fn listen(host: &mut Host, address: &str) -> Self {
        let bound = address.strip_prefix('@').map_or(
            SocketAddr::from_pathname(address),
            SocketAddr::from_abstract_name,
        );
        let socket = UnixDatagram::bind_addr(&bound.unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();
        host.launcher
            .env
            .push(("NOTIFY_SOCKET".into(), address.into()));
        Self {
            socket,
            heard: Vec::new(),
            passed: 0,
        }
    }

    fn on_a_path(host: &mut Host) -> Self {
        let path = host.path("notify");
        Self::listen(host, path.to_str().unwrap())
    }

    fn receive(&mut self) -> &[String] {
        let mut datagram = [0; 4096];
        while let Ok(length) = self.socket.recv(&mut datagram) {
            let text = std::str::from_utf8(&datagram[..length]).unwrap();
            eprintln!("---- notified: {text:?}");
            self.heard.extend(text.lines().map(String::from));
        }
        &self.heard
    }

    /// Waits for the next assignment to `key` whose value holds `fragment`.
    #[track_caller]
    fn expect(&mut self, key: &str, fragment: &str) {
        let fits = |line: &String| {
            line.split_once('=')
                .is_some_and(|(k, value)| k == key && value.contains(fragment))
        };
        let passed = self.passed;
        self.passed += 1 + wait_for(&format!("{key} has {fragment:?}"), || {
            self.receive()[passed..].iter().position(fits)
        });
    }
}

#[test]
fn it_is_ready_before_the_ca_answers_and_reports_its_health() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    let mut manager = Manager::on_a_path(&mut host);
    let gate = ca.proxy.hold(Kind::Finalize);
    let mut daemon = host.spawn(&["run"]);

    manager.expect("READY", "1");
    host.run(&["reload"]).expect_success();
    gate.open();
    manager.expect("STATUS", "healthy: 1 ok");

    host.write(
        "conf.d/bad.toml",
        "[certificate.bad]\n\"x\\nMAINPID=1\" = 1\n",
    );
    manager.expect("STATUS", "not healthy: the config has errors");

    daemon.stop().expect_success();
    manager.expect("STOPPING", "1");
    let is_known = |line: &&String| {
        ["READY=1", "STOPPING=1"].contains(&line.as_str()) || line.starts_with("STATUS=")
    };
    assert_eq!(manager.receive().iter().find(|line| !is_known(line)), None);
}

#[test]
fn an_abstract_socket_works_and_a_host_without_certificates_is_ready() {
    let mut host = Host::new();
    host.configure_local("");
    let address = format!("@{}", host.path("notify").display());
    let mut manager = Manager::listen(&mut host, &address);
    let _daemon = host.spawn(&["run"]);
    manager.expect("READY", "1");
    manager.expect("STATUS", "no certificate");
}

#[test]
fn it_is_never_ready_with_a_bad_config_or_a_state_that_it_cannot_open() {
    let mut host = Host::new();
    let mut manager = Manager::on_a_path(&mut host);
    host.write("config.toml", "nonsense");
    host.run(&["run"]).expect_code(2);

    host.configure_local("");
    host.write("state/format", "9999\n");
    assert!(!host.run(&["run"]).status.success());
    assert!(!manager.receive().contains(&"READY=1".into()));
}

#[test]
fn the_watchdog_is_fed_while_a_command_hangs() {
    let mut host = Host::new();
    let service = "services = 'slow'\n[service.slow]\n\
        command = 'env > env.tmp; mv env.tmp env; sleep 600'\ntimeout = '10m'";
    host.configure_local(&(certificate("web", &["example.test"]) + service));
    let mut manager = Manager::on_a_path(&mut host);
    host.launcher
        .env
        .push(("WATCHDOG_USEC".into(), "300000".into()));
    let mut daemon = host.spawn(&["run"]);

    daemon.wait_until("the command runs", |_| host.path("env").exists());
    manager.passed = manager.receive().len();
    for _ in 0..3 {
        manager.expect("WATCHDOG", "1");
    }
    assert!(!host.read("env").contains("NOTIFY_SOCKET"));
}

#[test]
fn a_config_that_hangs_does_not_starve_the_watchdog() {
    const LIMIT: Duration = Duration::from_millis(300);
    let mut host = Host::new();
    host.configure_local("watch = false");
    let mut manager = Manager::on_a_path(&mut host);
    host.launcher
        .env
        .push(("WATCHDOG_USEC".into(), LIMIT.as_micros().to_string().into()));
    // Opening this file hangs, as on a dead network mount. Only the job that reads it waits.
    let slow = host.path("conf.d/slow.toml");
    let trace = host.path("trace");
    let hang = [
        "-D",
        "-f",
        "-qq",
        "-e",
        "trace=/^open(at)?$",
        "-e",
        "inject=/^open(at)?$:delay_enter=1000s",
        "-P",
    ];
    host.launcher.wrapper.push(program("strace").into());
    host.launcher.wrapper.extend(hang.map(Into::into));
    host.launcher
        .wrapper
        .extend([slow.clone().into(), "-o".into(), trace.into()]);
    let mut daemon = host.spawn(&["run"]);
    manager.expect("WATCHDOG", "1");

    host.write(&slow, "");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_until("the job hangs", |_| {
        host.read("trace").contains("slow.toml")
    });
    host.launcher.wrapper.clear();
    fs::remove_file(slow).unwrap();
    host.status();

    let mut feedings = || {
        manager
            .receive()
            .iter()
            .filter(|line| *line == "WATCHDOG=1")
            .count()
    };
    let before = feedings();
    daemon.wait_until("the watchdog is fed on", |_| feedings() > before + 5);
    assert!(daemon.is_running());
}
