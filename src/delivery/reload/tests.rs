use std::fs;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::*;
use crate::delivery::test_servers::{PATIENCE, Server, material, write_combined};
use crate::delivery::verify::served;
use crate::model::{KeyType, Problem, Program};
use crate::pki::tests::sh;

/// Answers as systemctl(1) describes. Each `show` takes the next line of the unit's file, and the last line stays.
const SYSTEMCTL: &str = r#"#!/bin/sh
cd "$(dirname "$0")" || exit
if [ "$1" != show ]; then
    echo "$*" >> log
    ! cat refusal 2> /dev/null
elif [ -e "$2" ]; then
    head -n 1 "$2" | tr ' ' '\n'
    sed -i '1{$!d}' "$2"
else
    printf 'LoadState=not-found\nActiveState=inactive\nSubState=dead\nCanReload=no\n'
fi
"#;

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.write("script", SYSTEMCTL);
        // A file that this process wrote could still be open in a child of another test, and refuse to run.
        sh(host.0.path(), "install -m 755 script systemctl");
        host
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn take_log(&self) -> String {
        sh(self.0.path(), "touch log; cat log; rm log")
    }

    fn shell(&self, line: &str) -> Command {
        Command {
            program: Program::Shell(line.into()),
            directory: self.0.path().into(),
        }
    }

    fn service(&self, reload: Reload) -> Service {
        Service {
            window: None,
            name: "web".into(),
            reload,
            test: Some(self.shell("echo test >> log")),
            timeout: PATIENCE,
        }
    }

    fn unit(&self, states: &[&str], restart: bool) -> Service {
        let line = |state: &&str| {
            format!(
                "LoadState=loaded ActiveState={}\n",
                state.replace('/', " SubState=")
            )
        };
        self.write(
            "httpd.service",
            &states.iter().map(line).collect::<String>(),
        );
        self.service(Reload::Unit {
            names: vec!["apache2.service".into(), "httpd.service".into()],
            restart,
        })
    }

    async fn reload_for(
        &self,
        service: &Service,
        certificates: &[CertificateName],
    ) -> Result<Reloaded, Problem> {
        self.attempt(service, certificates, false).await
    }

    async fn attempt(
        &self,
        service: &Service,
        certificates: &[CertificateName],
        retry: bool,
    ) -> Result<Reloaded, Problem> {
        let list_file = self.0.path().join("run/list");
        let systemctl = Systemctl::new(
            self.0.path().join("systemctl").to_str().unwrap(),
            service.timeout,
        );
        let batch = Batch {
            certificates,
            certs_dir: Path::new("/certs"),
            list_file: &list_file,
            retry,
        };
        let reloaded = reload_with(systemctl, service, batch).await;
        assert!(!list_file.exists());
        reloaded
    }

    async fn reload(&self, service: &Service) -> Result<Reloaded, Problem> {
        self.reload_for(service, &["a".parse().unwrap(), "b.org".parse().unwrap()])
            .await
    }
}

#[tokio::test]
async fn a_command_is_told_what_changed() {
    let host = Host::new();
    let line = r#"echo "$CERTKEEPER_SERVICE $CERTKEEPER_CERTS_DIR ${CERTKEEPER_CERTIFICATES-unset}" \
        $(wc -l < "$CERTKEEPER_CERTIFICATES_FILE") >> log"#;
    let service = host.service(Reload::Command(host.shell(line)));
    assert_eq!(host.reload(&service).await, Ok(Reloaded::Done));
    assert_eq!(host.take_log(), "test\nweb /certs a b.org 2\n");
    let many: Vec<_> = (0..20_000)
        .map(|number| format!("site-{number}").parse().unwrap())
        .collect();
    assert_eq!(host.reload_for(&service, &many).await, Ok(Reloaded::Done));
    assert_eq!(host.take_log(), "test\nweb /certs unset 20000\n");

    let held_back = Service {
        test: Some(host.shell("echo bad config; false")),
        ..service
    };
    assert!(
        host.reload(&held_back)
            .await
            .unwrap_err()
            .to_string()
            .ends_with("bad config")
    );
    assert_eq!(host.take_log(), "");
}

#[tokio::test]
async fn a_unit_is_reloaded_only_once_its_server_runs() {
    let host = Host::new();
    let reloaded = "test\nreload httpd.service --no-ask-password\n";
    for (states, restart, log) in [
        (&["active/running"][..], false, reloaded),
        (
            &["active/running CanReload=no"],
            true,
            "test\ntry-restart httpd.service --no-ask-password\n",
        ),
        (
            &[
                "activating/start",
                "activating/start-post",
                "active/running",
            ],
            false,
            reloaded,
        ),
        (&["activating/start", "failed/failed"], false, ""),
        (&["activating/start-pre"], false, ""),
        (&["inactive/dead"], true, ""),
    ] {
        let expected = if log.is_empty() {
            Reloaded::Stopped
        } else {
            Reloaded::Done
        };
        assert_eq!(
            host.reload(&host.unit(states, restart)).await,
            Ok(expected),
            "{states:?}"
        );
        assert_eq!(host.take_log(), log, "{states:?}");
    }
    host.write("refusal", "httpd.service is not active, cannot reload.");
    assert_eq!(
        host.reload(&host.unit(&["active/running", "inactive/dead"], false))
            .await,
        Ok(Reloaded::Stopped)
    );
}

#[tokio::test]
async fn a_retry_does_not_take_a_failed_unit_for_a_stopped_one() {
    let host = Host::new();
    for state in ["failed/failed", "activating/auto-restart"] {
        assert_eq!(
            host.attempt(&host.unit(&[state], true), &[], false).await,
            Ok(Reloaded::Stopped)
        );
        let error = host
            .attempt(&host.unit(&[state], false), &[], true)
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("httpd.service has failed"),
            "{error}"
        );
        assert_eq!(host.take_log(), "");

        assert_eq!(
            host.attempt(&host.unit(&[state, "active/running"], true), &[], true)
                .await,
            Ok(Reloaded::Done)
        );
        assert_eq!(
            host.take_log(),
            "test\nrestart httpd.service --no-ask-password\n"
        );
    }
    assert_eq!(
        host.attempt(&host.unit(&["inactive/dead"], true), &[], true)
            .await,
        Ok(Reloaded::Stopped)
    );
    host.write("refusal", "Job for httpd.service failed.");
    assert!(
        host.attempt(&host.unit(&["failed/failed"], true), &[], true)
            .await
            .unwrap_err()
            .to_string()
            .contains("journalctl")
    );
}

#[tokio::test]
async fn a_unit_that_cannot_be_reloaded_says_what_to_do() {
    let host = Host::new();
    let error = host
        .reload(&host.unit(&["active/running CanReload=no"], false))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("action = \"restart\""),
        "{error}"
    );
    for (refusal, fix) in [
        (
            "Failed to reload httpd.service: Interactive authentication required.",
            "polkit",
        ),
        (
            "Job for httpd.service failed.",
            "journalctl -u httpd.service",
        ),
        ("Running in chroot, ignoring command 'reload'", "`pid_file`"),
    ] {
        host.write("refusal", refusal);
        let error = host
            .reload(&host.unit(&["active/running"], false))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
    for (name, cause) in [
        ("absent.service", "there is no unit absent.service"),
        ("*.service", "not a unit's name"),
    ] {
        let error = host
            .reload(&host.service(Reload::Unit {
                names: vec![name.into()],
                restart: false,
            }))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_signal_makes_nginx_serve_the_new_certificate() {
    let host = Host::new();
    let service = host.service(Reload::Signal {
        pid_file: host.0.path().join("nginx.pid"),
        signal: Signal::SIGHUP,
    });
    assert!(is_stopped(&service).await);
    let [old, new] = [(); 2].map(|()| material(&["example.org"], KeyType::EcdsaP256));
    write_combined(&host.0.path().join("pair"), &old);
    let nginx = Server::nginx(
        host.0.path(),
        "server { listen LISTEN ssl; ssl_certificate pair; ssl_certificate_key pair; }",
    );
    let ask = async || served(&nginx.target, &[], KeyType::EcdsaP256, PATIENCE).await;
    assert_eq!(ask().await.as_ref(), Ok(old.chain.leaf()));

    write_combined(&host.0.path().join("pair"), &new);
    assert_eq!(check(&service).await, Ok(()));
    assert_eq!(host.reload(&service).await, Ok(Reloaded::Done));
    let switched = async {
        while ask().await.as_ref() != Ok(new.chain.leaf()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, switched).await.unwrap();
    drop(nginx);
    assert_eq!(host.reload(&service).await, Ok(Reloaded::Stopped));
    assert_eq!(host.take_log(), "test\n");
}

#[tokio::test]
async fn a_stale_pid_file_signals_nobody() {
    let host = Host::new();
    let path = host.0.path().join("pid");
    let mut stranger = std::process::Command::new("cat")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let service = host.service(Reload::Signal {
        pid_file: path.clone(),
        signal: Signal::SIGHUP,
    });
    host.write("pid", &format!("   {}\nmore\n", stranger.id()));
    assert!(pid_file::find(&path).unwrap().is_some());

    // Only root can give a file away.
    if std::os::unix::fs::chown(&path, Some(4242), None).is_ok() {
        assert!(
            host.reload(&service)
                .await
                .unwrap_err()
                .to_string()
                .contains("another user")
        );
    }
    fs::File::open(&path)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(3600))
        .unwrap();
    let error = host.reload(&service).await.unwrap_err();
    assert!(
        error.to_string().contains("started after")
            && error.to_string().contains(path.to_str().unwrap()),
        "{error}"
    );
    assert!(!is_stopped(&service).await);
    assert!(stranger.wait().unwrap().success());

    // These are only looked up, so that a mistake here could not signal them.
    let own = std::process::id().to_string();
    for (text, cause) in [
        (own.as_str(), "stale"),
        ("0", "process id"),
        ("-1", "process id"),
        ("nginx", "process id"),
    ] {
        host.write("pid", text);
        assert!(
            pid_file::find(&path)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{text}"
        );
    }
    host.write("pid", "");
    assert_eq!(pid_file::find(&path), Ok(None));
}

#[tokio::test]
async fn check_finds_a_missing_test_program() {
    let host = Host::new();
    let test = Command {
        program: Program::Argv(vec!["no-such-server".into(), "-t".into()]),
        directory: "/".into(),
    };
    let service = Service {
        test: Some(test),
        ..host.service(Reload::Command(host.shell("echo ran >> log")))
    };
    let error = tokio::spawn(async move { check(&service).await })
        .await
        .unwrap()
        .unwrap_err();
    assert!(
        error.to_string().contains("cannot run `no-such-server`"),
        "{error}"
    );
    assert_eq!(host.take_log(), "");
}
