//! An nginx that was started with a config of its own, beside those of other tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use super::*;
use crate::delivery::scene::require_root;

fn site(port: u16, chain: &Path, key: &Path) -> String {
    format!(
        "server {{ listen 127.0.0.1:{port} ssl; server_name {NAME};\n\
         ssl_certificate {chain:?};\nssl_certificate_key {key:?}; }}\n"
    )
}

#[test]
fn a_server_that_names_the_files_is_reloaded_and_verified_and_no_other_is() {
    let host = host_with("");
    let neighbour = host_with("");
    let (port, other_port) = (free_port(), free_port());
    let nginx = Nginx::serve(&host, port, "web");
    let other = Nginx::serve(&neighbour, other_port, "web");

    // It has started with the current revision, so finding it is no reason for a reload.
    assert_eq!(host.assert_state("web", "ok")["services"], json!(["nginx"]));
    host.renew();
    assert_seen(&host.assert_state("web", "ok"), port);
    assert_eq!(nginx.reloads(), 0);

    host.force("web").expect_success();

    assert!(serves_current(&host, port, "web"));
    assert_seen(&host.assert_state("web", "ok"), port);
    assert_eq!((nginx.reloads(), other.reloads()), (1, 0));
    host.run(&["doctor"]).expect_text("nginx is running");
}

#[test]
fn two_servers_that_name_a_link_and_an_output_are_each_reloaded() {
    let host = host_with("output = [{ path = 'web.pem', format = 'combined' }]");
    let elsewhere = Host::new();
    let (port, second_port) = (free_port(), free_port());
    let live = host.path("live");
    symlink(host.file("web", "current"), &live).unwrap();
    let by_link = site(port, &live.join("fullchain.pem"), &live.join("privkey.pem"));
    let by_output = site(second_port, &host.path("web.pem"), &host.path("web.pem"));
    let first = Nginx::start(&host, port, &by_link);
    let second = Nginx::start(&elsewhere, second_port, &by_output);

    host.force("web").expect_success();

    let status = host.assert_state("web", "ok");
    for port in [port, second_port] {
        assert!(serves_current(&host, port, "web"));
        assert_seen(&status, port);
    }
    assert_eq!((first.reloads(), second.reloads()), (1, 1));
}

#[test]
fn an_empty_list_of_services_leaves_the_server_alone() {
    let host = host_with("services = []");
    let port = free_port();
    let nginx = Nginx::serve(&host, port, "web");

    host.force("web").expect_success();

    assert_eq!(host.assert_state("web", "ok")["services"], json!([]));
    assert_eq!(nginx.reloads(), 0);

    // Without the key, it is found serving the revision before, and is reloaded for that.
    declare(&host, "web", "");
    host.renew();
    assert!(serves_current(&host, port, "web"));
}

#[test]
fn a_section_applies_to_the_found_server_and_verify_false_looks_for_no_address() {
    let host = host_with("");
    let port = free_port();
    let nginx = Nginx::serve(&host, port, "web");
    let does_nothing = host.recording_service("nginx");

    for keys in [
        format!("verify = false\n{does_nothing}"),
        format!("{does_nothing}verify = false"),
    ] {
        declare(&host, "web", &keys);
        host.force("web").expect_success();
        assert_eq!(seen(&host.assert_state("web", "ok")), [""; 0]);
    }
    assert_eq!(host.reloads("nginx"), ["web", "web"]);
    assert_eq!(nginx.reloads(), 0);

    declare(
        &host,
        "web",
        &format!("verify_timeout = '1s'\n{does_nothing}"),
    );
    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&format!("127.0.0.1:{port} still serves"));
    host.assert_state("web", "undelivered");
}

#[test]
fn the_daemon_finds_a_server_that_starts_and_keeps_it_while_it_is_down() {
    let host = host_with("");
    let mut daemon = host.daemon();
    let port = free_port();
    let mut nginx = Nginx::serve(&host, port, "web");
    host.wait_for_status("web", "nginx is seen", |status| !seen(status).is_empty());
    assert_eq!(nginx.reloads(), 0);

    // A config that cannot be parsed, and then a server that is down, also for the next process.
    let config = host.read(&nginx.config);
    host.write(&nginx.config, "http {");
    assert_seen(&host.assert_state("web", "ok"), port);
    host.write(&nginx.config, &config);
    nginx.process.stop();
    assert_eq!(host.status_of("web")["services"], json!(["nginx"]));
    daemon.stop();
    host.force("web").expect_success();
    assert_eq!(host.assert_state("web", "ok")["services"], json!(["nginx"]));

    fs::remove_file(&nginx.config).unwrap();
    assert_eq!(host.assert_state("web", "ok")["services"], json!([]));
}

#[test]
fn a_renamed_section_whose_old_folder_is_still_named_makes_the_host_unhealthy() {
    let host = host_with("");
    let port = free_port();
    let old_site = site(
        port,
        &host.file("web", "fullchain.pem"),
        &host.file("web", "privkey.pem"),
    );
    let nginx = Nginx::start(&host, port, &old_site);
    let config = host.read(&nginx.config);
    let line = config.lines().position(|line| line.contains("fullchain"));
    let place = format!("nginx.conf:{}", line.unwrap() + 1);

    declare(&host, "shop", "");
    host.run(&["renew"]);

    for command in [&["status"][..], &["status", "web"]] {
        let status = host.run(command).expect_code(1).expect_text(&place);
        let status = status.expect_text("certs/web to certs/shop");
        assert!(!status.text().contains("certkeeper remove"), "{status}");
    }
    host.run(&["remove", "web"])
        .expect_code(1)
        .expect_text(&place);

    host.write(&nginx.config, config.replace("certs/web/", "certs/shop/"));
    host.force("shop").expect_success();
    assert!(serves_current(&host, port, "shop"));
    host.run(&["status"]).expect_success();
    host.run(&["remove", "web"]).expect_success();
}

#[test]
fn a_server_in_another_namespace_is_not_ours() {
    require_root();
    let host = host_with("");
    let port = free_port();
    let mut nginx = Nginx::serve(&host, port, "web");
    nginx.process.stop();

    // There, another file with the same text lies at the config's path.
    let copy = host.write("copy.conf", host.read(&nginx.config));
    let start = format!(
        "exec {:?} -e stderr -c {:?}",
        program("nginx"),
        nginx.config
    );
    let ip = program("ip");
    for (namespace, prepare) in [
        (&["--net"][..], format!("{ip:?} link set lo up")),
        (
            &["--mount"],
            format!("mount --bind {copy:?} {:?}", nginx.config),
        ),
        (&["--pid", "--kill-child"], "true".to_owned()),
    ] {
        let script = format!("{prepare} && {start}");
        let mut server = Process::spawn(
            command("unshare")
                .args(namespace)
                .args(["sh", "-c", &script]),
        );
        server.wait_for_log("start worker process");

        host.force("web").expect_success();

        let services = &host.assert_state("web", "ok")["services"];
        assert_eq!(*services, json!([]), "{namespace:?}");
        assert!(!server.log().contains("reconfiguring"));
        drop(server);
        wait_until("its port is free", || !is_listening(port));
    }
}

#[test]
fn a_server_that_may_not_be_reloaded_is_only_watched() {
    require_root();
    let mut host = Host::new();
    declare(&host, "web", "verify_timeout = '1s'");
    fs::create_dir(host.path("state")).unwrap();
    std::os::unix::fs::chown(host.path("state"), Some(65534), Some(65534)).unwrap();
    let as_nobody = ["--reuid=65534", "--regid=65534", "--clear-groups"];
    host.launcher.wrapper = vec![program("setpriv").into()];
    host.launcher.wrapper.extend(as_nobody.map(Into::into));
    host.renew();
    let port = free_port();
    let mut nginx = Nginx::serve(&host, port, "web");

    host.run(&["renew", "--force", "web"])
        .expect_code(1)
        .expect_text(&format!("127.0.0.1:{port} still serves revision 1"));
    host.assert_state("web", "undelivered");
    assert_eq!(nginx.reloads(), 0);

    nginx.process.signal(Signal::SIGHUP);
    wait_until("it is seen in use", || {
        host.run(&["renew"]);
        host.status_of("web")["state"] == "ok"
    });
    assert_seen(&host.status_of("web"), port);
}
