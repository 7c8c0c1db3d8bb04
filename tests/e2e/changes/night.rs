//! What a person needs at three in the morning.

use crate::delivery::scene::*;
use crate::harness::*;

#[test]
fn a_pause_leaves_files_alone_until_it_ends_or_is_too_long() {
    let mut host = issued_web(&output("site.pem", "cert"));
    host.run(&["pause", "web"]).expect_success();
    host.write("site.pem", "by hand");
    std::fs::remove_dir_all(host.state("store")).unwrap();
    host.renew();
    host.run(&["deploy", "web"])
        .expect_code(1)
        .expect_text("certkeeper resume web");
    assert_eq!(host.assert_state("web", "paused")["severity"], "warning");
    assert_eq!(host.read("site.pem"), "by hand");
    host.run(&["resume", "web"])
        .expect_success()
        .expect_text("kept the file");
    host.assert_state("web", "ok");

    host.run(&["pause", "web", "--for", "28d"]).expect_success();
    host.set_clock(25 * 86_400);
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("can wait no longer");
    host.set_clock(29 * 86_400);
    host.renew();
    assert_eq!(host.revision("web"), 2);
}

#[test]
fn rollback_goes_to_any_kept_revision() {
    let host = issued_web("");
    (0..2).for_each(|_| _ = host.force("web"));
    for revision in [1, 2, 3] {
        host.run(&["rollback", "web", "--to", &revision.to_string()])
            .expect_success();
        assert_eq!(host.assert_state("web", "ok")["revision"], revision);
    }
    assert_eq!(host.status_of("web")["notes"], serde_json::json!([]));
    host.run(&["rollback", "web", "--to", "9"])
        .expect_code(1)
        .expect_text("not kept");
}

#[test]
fn status_history_wait_and_remove_answer_what_is_asked() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    ca.dns.servfail("new.test");
    host.configure(&ca, &certificate("web", &["example.test", "new.test"]));
    host.run(&["renew"]).expect_code(1);
    host.run(&["wait", "web"]).expect_success();
    host.run(&["wait", "web", "--current", "--timeout", "0"])
        .expect_code(1);
    let digest = Process::run(
        command("openssl")
            .args(["x509", "-noout", "-sha256", "-fingerprint", "-in"])
            .arg(host.file("web", "cert.pem")),
    );
    let digest = digest
        .stdout
        .trim()
        .split('=')
        .nth(1)
        .unwrap()
        .replace(':', "")
        .to_lowercase();
    host.run(&["status", "NEW.test"])
        .expect_text("on disk for  example.test\n")
        .expect_text(&digest)
        .expect_text("config.toml");
    host.run(&["history"])
        .expect_success()
        .expect_text("web: got revision 1");
    host.run(&["certificates"])
        .expect_code(2)
        .expect_text("certkeeper status");
    host.run(&["delete", "--cert-name", "web"])
        .expect_code(2)
        .expect_text("certkeeper delete");
    assert!(
        !host
            .run(&["remove", "wbe"])
            .expect_code(2)
            .text()
            .contains("web")
    );
    host.run(&["remove", "wbe", "--if-exists"]).expect_success();
}
