//! A web server for `doctor` to look at, and its findings.

use std::fs;

use serde_json::Value;

use crate::harness::*;

pub const ON_PORT_80: &str = "[http01]\nlisten = ['0.0.0.0:80']\n";

pub fn web() -> String {
    certificate("web", &["example.test"])
}

/// A real nginx, as one process, since the namespace has no other user for its workers.
pub fn nginx(host: &Host, servers: &str) -> Process {
    fs::create_dir_all(host.path("nginx")).unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {:?};\n", host.path("nginx").join(kind)))
        .concat();
    let head = format!(
        "daemon off; master_process off; user root; pid {:?};",
        host.path("nginx/pid")
    );
    let config = host.write(
        "nginx/conf",
        format!("{head} events {{}} http {{ access_log off; {temporary} {servers} }}"),
    );
    let mut process = Process::spawn(command("nginx").args(["-e", "stderr", "-c"]).arg(config));
    process.wait_for_port(80);
    process
}

pub struct Findings(pub Vec<Value>);

/// `doctor --json`, asking the CA's DNS server.
#[track_caller]
pub fn doctor(host: &Host, ca: &Pebble) -> Findings {
    doctor_with(host, &["--resolver", &ca.dns.address.to_string()])
}

/// The exit code must agree with the findings, and each problem must have a fix.
#[track_caller]
pub fn doctor_with(host: &Host, args: &[&str]) -> Findings {
    Findings::of(host.spawn(&[&["doctor", "--json"], args].concat()).wait())
}

impl Findings {
    #[track_caller]
    pub fn of(output: Output) -> Self {
        let report = output.json();
        let findings = report["findings"].as_array().unwrap().clone();
        let is_ok = findings.iter().all(|finding| finding["level"] != "error");
        assert_eq!(report["ok"], is_ok);
        output.expect_code(i32::from(!is_ok));
        for finding in findings.iter().filter(|finding| finding["level"] != "ok") {
            assert!(
                finding["fix"].as_str().is_some_and(|fix| !fix.is_empty()),
                "no fix: {finding}"
            );
        }
        Self(findings)
    }

    /// `subject` is a certificate, an issuer, or empty for the host. The fragments are in the
    /// message or the fix.
    #[track_caller]
    pub fn expect(&self, subject: &str, check: &str, level: &str, fragments: &[&str]) -> &Self {
        let fits = |finding: &Value| {
            let text = |key: &str| finding[key].as_str().unwrap_or_default().to_owned();
            let words = text("message") + "\n" + &text("fix");
            (
                text("certificate") + &text("issuer"),
                text("check"),
                text("level"),
            ) == (subject.into(), check.into(), level.into())
                && fragments.iter().all(|fragment| words.contains(fragment))
        };
        assert!(
            self.0.iter().any(fits),
            "no {level} on {check} for {subject:?} with {fragments:?}:\n{}",
            self.listing()
        );
        self
    }

    #[track_caller]
    pub fn expect_no_problem(&self) -> &Self {
        // The disk's space is the machine's.
        let is_fine =
            |it: &Value| it["level"] == "ok" || it["level"] == "unknown" || it["check"] == "space";
        assert!(self.0.iter().all(is_fine), "{}", self.listing());
        self
    }

    fn listing(&self) -> String {
        self.0
            .iter()
            .take(60)
            .map(|finding| format!("{finding}\n"))
            .collect()
    }
}
