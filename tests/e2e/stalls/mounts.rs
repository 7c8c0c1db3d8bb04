use std::fs;

use super::many;
use crate::harness::{Host, HungMount, Process, certificate, command, isolated, wait_until};

fn with_output(host: &Host, others: usize) {
    fs::create_dir(host.path("nfs")).unwrap();
    let output = format!(
        "output = [{{ format = 'fullchain', path = {:?} }}]\n",
        host.path("nfs/site.pem")
    );
    let declared = format!(
        "{}{output}{}",
        certificate("mounted", &["mounted.test"]),
        many(others, "")
    );
    host.configure_local(&format!("issuer.local.validity = '30s'\n{declared}"));
}

#[test]
fn an_output_on_a_hung_mount_stalls_only_its_own_certificate() {
    isolated(|| {
        let host = Host::new();
        with_output(&host, 50);
        host.renew();
        let mut daemon = host.daemon();
        let _mount = HungMount::over(&host.path("nfs"));

        let stuck = host.wait_for_status("mounted", "it is unhealthy", |entry| {
            entry["severity"] != "ok"
        });
        assert!(stuck.to_string().contains("does not answer"), "{stuck}");
        let before: Vec<_> = (0..50).map(|n| host.revision(&format!("c{n}"))).collect();
        wait_until("the others are renewed", || {
            (0..50).all(|n| host.revision(&format!("c{n}")) > before[n])
        });

        let status = host.status();
        let unhealthy = status["certificates"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["severity"] != "ok");
        assert_eq!(
            unhealthy.map(|entry| &entry["name"]).collect::<Vec<_>>(),
            ["mounted"]
        );
        daemon.stop().expect_success();
    });
}

#[test]
fn a_certificate_recovers_when_its_mount_does() {
    isolated(|| {
        let host = Host::new();
        with_output(&host, 0);
        host.renew();
        let _daemon = host.daemon();
        let mount = HungMount::over(&host.path("nfs"));
        host.wait_for_status("mounted", "it is unhealthy", |entry| {
            entry["severity"] != "ok"
        });

        mount.remove();

        host.wait_for_state("mounted", "ok");
    });
}

#[test]
fn without_a_daemon_status_and_renew_name_the_hung_mount_and_end() {
    isolated(|| {
        let host = Host::new();
        with_output(&host, 2);
        host.renew();
        let _mount = HungMount::over(&host.path("nfs"));

        assert_ne!(host.status_of("mounted")["severity"], "ok");
        host.run(&["renew", "--force", "--all"])
            .expect_code(1)
            .expect_text("does not answer");

        assert_eq!([host.revision("c0"), host.revision("c1")], [2, 2]);
    });
}

#[test]
fn an_output_follows_a_mount_that_comes_late() {
    isolated(|| {
        let host = Host::new();
        with_output(&host, 0);
        host.write(
            "config.toml",
            host.read("config.toml").replace("30s", "90d"),
        );
        let _daemon = host.daemon();
        host.wait_for_state("mounted", "ok");

        Process::run(
            command("mount")
                .args(["-t", "tmpfs", "late"])
                .arg(host.path("nfs")),
        )
        .expect_success();

        wait_until("the output is on the mount", || {
            host.path("nfs/site.pem").exists()
        });
    });
}
