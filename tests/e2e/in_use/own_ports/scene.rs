//! Namespaces in which a test has every port, and a stand-in for systemd with units of its own.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::PathBuf;

use serde_json::Value;

use crate::delivery::scene::*;
use crate::harness::*;
use crate::web_servers::stock::{Server, with_stock};

const UNITS: &str = "/run/units";
const IGNORE_RELOADS: &str = "/run/ignore-reloads";

const SYSTEMCTL: &str = r#"#!/bin/sh
[ -e "/run/units/$2" ] || { echo LoadState=not-found; exit; }
case $1 in
show) echo LoadState=loaded; cat "/run/units/$2"; echo ActiveState=active ;;
reload) [ -e /run/ignore-reloads ] || sh "/run/units/$2.reload" ;;
*) exit 1 ;;
esac
"#;

/// Runs the calling test again in new namespaces, and `test` there.
pub fn with_units(test: impl FnOnce()) {
    with_stock(Server::Nginx, |_| {
        fs::create_dir(UNITS).unwrap();
        // The namespaces have a stand-in mounted there.
        fs::write("/usr/bin/systemctl", SYSTEMCTL).unwrap();
        test();
    });
}

/// A unit that is active, unless `properties` say otherwise. Those are lines of `systemctl show`, and `reload` is a script.
pub fn unit(name: &str, properties: &str, reload: &str) {
    fs::write(format!("{UNITS}/{name}"), properties).unwrap();
    fs::write(format!("{UNITS}/{name}.reload"), reload).unwrap();
}

/// A control group below the test's own.
pub struct ControlGroup {
    pub path: String,
    folder: PathBuf,
}

impl ControlGroup {
    /// With this process, and all that it starts from now on.
    pub fn with(host: &Host, process: &Process) -> Self {
        let group = Self::new(host);
        fs::write(group.members_file(), process.id().to_string()).unwrap();
        group
    }

    /// A process joins the group by writing its ID there.
    pub fn members_file(&self) -> PathBuf {
        self.folder.join("cgroup.procs")
    }

    pub fn new(host: &Host) -> Self {
        const MOUNT: &str = "/run/cgroup";
        fs::create_dir(MOUNT).unwrap();
        Process::run(command("mount").args(["-t", "cgroup2", "none", MOUNT])).expect_success();

        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups.lines().find_map(|line| line.strip_prefix("0::"));
        let unique = host.path("").file_name().unwrap().display().to_string();
        let path = format!("{}/{unique}.service", own.unwrap().trim_end_matches('/'));

        let folder = PathBuf::from(format!("{MOUNT}{path}"));
        fs::create_dir(&folder).unwrap();
        Self { path, folder }
    }
}

impl Drop for ControlGroup {
    /// The hierarchy is the machine's, and outlasts the namespaces.
    fn drop(&mut self) {
        wait_until("the control group is removed", || {
            let members = fs::read_to_string(self.members_file()).unwrap();
            for pid in members.lines() {
                let _ = fs::write(self.folder.with_file_name("cgroup.procs"), pid);
            }
            fs::remove_dir(&self.folder).is_ok()
        });
    }
}

/// Another program's port.
pub struct Neighbour(TcpListener);

impl Neighbour {
    pub fn at(address: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let accepted = self.0.accept().map_err(|error| error.kind());
        assert_eq!(accepted.err(), Some(ErrorKind::WouldBlock), "{:?}", self.0);
    }
}

/// The addresses at which `status` says that `web` was seen.
pub fn seen_at(entry: &Value) -> Vec<&str> {
    let targets = entry["targets"].as_array().unwrap().iter();
    let names = targets
        .filter(|target| target["evidence"] == "seen")
        .map(|target| target["name"].as_str().unwrap());
    let mut addresses: Vec<_> = names.filter(|name| !name.starts_with("service ")).collect();
    addresses.sort_unstable();
    addresses
}

/// A renewal is seen at these addresses. Then a reload does nothing, which is caught, and the next
/// one mends it. `outputs` follow `keys` in the section of `web`.
#[track_caller]
pub fn assert_is_watched(host: &Host, keys: &str, outputs: &str, addresses: &[&str]) {
    let declare = |timeout: &str| {
        declare_web(
            host,
            &format!("{keys}\nverify_timeout = '{timeout}'\n{outputs}"),
        );
    };

    declare("60s");
    host.force("web").expect_success();
    let entry = host.assert_state("web", "ok");
    assert_eq!(seen_at(&entry), addresses, "{entry:#}");
    assert_eq!(entry["verified"], true);

    fs::write(IGNORE_RELOADS, "").unwrap();
    declare("1s");
    host.force("web").expect_code(1);
    let entry = host.assert_state("web", "undelivered");
    assert_error(&entry, &["still serves revision 2"]);
    let error = entry["error"].as_str().unwrap();
    assert!(addresses.iter().any(|at| error.contains(at)), "{error}");

    fs::remove_file(IGNORE_RELOADS).unwrap();
    declare("60s");
    host.run(&["deploy", "web"]).expect_success();
    assert_eq!(seen_at(&host.assert_state("web", "ok")), addresses);
}

#[track_caller]
pub fn assert_lacks(log: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(!log.contains(fragment), "{fragment:?} is in:\n{log}");
    }
}
