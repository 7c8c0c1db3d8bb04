use std::fs;

use super::clients::*;
use crate::harness::*;

const IMPORT: [&str; 3] = ["import", "certbot", OLD];
const LINK: [&str; 4] = ["import", "certbot", OLD, "--link"];
const UNDO: [&str; 4] = ["import", "certbot", OLD, "--undo"];
const CERT: &str = "old/live/a.test/fullchain.pem";
const KEY: &str = "old/live/a.test/privkey.pem";

fn with_one_lineage() -> (Pebble, Host) {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    certbot(&host, &ca, "certonly --standalone -d a.test", &[]);
    (ca, host)
}

#[test]
fn a_grown_tree_is_adopted_without_an_order_and_then_renews() {
    let (ca, host) = with_one_lineage();
    certbot(
        &host,
        &ca,
        "certonly --standalone --duplicate --key-type rsa -d a.test",
        &[],
    );
    let _nginx = web_server(&host, &ca, &["b.test", "c.test"]);
    let deploy = format!(
        "echo \"own, $RENEWED_DOMAINS\" >> {} # a comment",
        path(&host, "hooks.log")
    );
    let hooks = [
        "--deploy-hook",
        &deploy,
        "--pre-hook",
        "echo open",
        "--post-hook",
        "echo close",
    ];
    certbot(
        &host,
        &ca,
        "certonly --webroot -w www/b.test -d b.test -w www/c.test -d c.test",
        &hooks,
    );
    let auth = format!(
        "{} present \"_acme-challenge.$CERTBOT_DOMAIN.\" \"$CERTBOT_VALIDATION\"",
        dns_hook(&host, &ca).display()
    );
    certbot(
        &host,
        &ca,
        "certonly --manual --preferred-challenges dns -d *.d.test",
        &["--manual-auth-hook", &auth],
    );
    host.script(
        "old/renewal-hooks/deploy/log",
        "echo \"folder, ${RENEWED_LINEAGE##*/}\" >> hooks.log",
    );
    host.write("old/renewal/broken.conf", "\0not a config");
    // As a copy that followed links leaves them.
    for file in files_under(&host.path("old/live/b.test")) {
        host.write(&file, host.read(&file));
    }
    fs::remove_file(host.path("hooks.log")).unwrap();
    let (tree, requests) = (snapshot(&host.path(OLD)), ca.proxy.count(Kind::Any));

    host.run(&["import", "certbot", OLD, "--dry-run"])
        .expect_code(1)
        .expect_text("[certificate.\"b.test\"]");
    assert!(!host.path("conf.d").exists() && !host.path("state").exists());

    let output = host.run(&IMPORT).expect_code(1);
    for said in [
        "broken.conf",
        "accounturi",
        "certbot.timer",
        "purg",
        &path(&host, CERT),
    ] {
        assert!(output.text().contains(said), "{said}");
    }
    let names = ["a.test", "a.test-0001", "b.test", "d.test"];
    for name in names {
        assert_current(
            &host,
            name,
            &format!("old/live/{name}/cert.pem"),
            &format!("old/live/{name}/privkey.pem"),
        );
        assert_eq!(section(&host, name)["issuer"].as_str(), Some("pebble"));
    }
    assert_eq!(
        section(&host, "a.test-0001")["key_type"].as_str(),
        Some("rsa-2048")
    );
    assert_eq!(
        section(&host, "b.test")["webroots"]["c.test"].as_str(),
        Some(&*path(&host, "www/c.test"))
    );
    assert_eq!(ca.proxy.count(Kind::Any), requests);
    host.run(&["files"]).expect_text("conf.d/b.test.toml");
    host.assert_state("b.test", "ok");

    let config = snapshot(&host.path("conf.d"));
    host.run(&IMPORT).expect_code(1).expect_text("already");
    assert_eq!(host.lines("hooks.log"), [""; 0]);
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("a.test is at-risk")
        .expect_text("in use by nginx");
    assert_eq!(snapshot(&host.path("conf.d")), config);
    assert_eq!(snapshot(&host.path(OLD)), tree);
    assert_eq!((ca.orders(), host.lines("hooks.log").len()), (4, 0));

    fs::remove_dir_all(host.path(OLD)).unwrap();
    host.run(&["renew", "--force", "b.test", "d.test"])
        .expect_success();
    let mut ran = host.lines("hooks.log");
    ran.sort();
    assert_eq!(
        ran,
        ["folder, b.test", "folder, d.test", "own, b.test c.test"]
    );
    assert_eq!(host.assert_issued_by("d.test", &ca).names, ["*.d.test"]);
    assert_eq!(ca.issued(), 6);
}

#[test]
fn pre_and_post_hooks_free_the_port() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    let stop = host.script("stop", "[ -e nginx/nginx.pid ] || exit 0\nkill \"$(cat nginx/nginx.pid)\"\nwhile [ -e nginx/nginx.pid ]; do sleep 0.1; done");
    certbot(
        &host,
        &ca,
        "certonly --standalone -d a.test",
        &["--pre-hook", stop.to_str().unwrap()],
    );
    host.script("old/renewal-hooks/post/start", "echo started >> hooks.log");
    let _nginx = web_server(&host, &ca, &[]);

    host.run(&IMPORT).expect_success();
    host.force("a.test").expect_success();

    assert_eq!(host.lines("hooks.log"), ["started"]);
}

#[test]
fn linked_paths_follow_renewals_and_undo_gives_them_back_to_certbot() {
    let (ca, host) = with_one_lineage();
    let tree = snapshot(&host.path(OLD));
    host.run(&LINK).expect_success();
    host.run(&UNDO).expect_success();
    assert_eq!(snapshot(&host.path(OLD)), tree);

    host.run(&LINK).expect_success();
    host.force("a.test").expect_success();
    host.run(&LINK).expect_success();
    assert_current(&host, "a.test", CERT, KEY);
    let kept = Certificate::read(host.path("old/live/a.test/cert.pem.before-certkeeper"));
    assert_ne!(kept.serial, host.leaf("a.test").serial);
    host.run(&["files"]).expect_text(CERT);

    host.run(&UNDO).expect_success();
    host.run(&UNDO).expect_success().expect_text("Nothing");
    assert_current(&host, "a.test", CERT, KEY);
    assert_eq!(
        fs::read_link(host.path(KEY)).unwrap().to_str(),
        Some("../../archive/a.test/privkey2.pem")
    );
    assert!(!host.run(&["files"]).text().contains(CERT));

    certbot(&host, &ca, "renew --force-renewal", &[]);
    assert_eq!(
        fs::read_link(host.path(KEY)).unwrap().to_str(),
        Some("../../archive/a.test/privkey3.pem")
    );
    host.assert_issued_by("a.test", &ca);
}

#[test]
fn a_crash_in_link_or_undo_is_mended_by_running_it_again() {
    let (_ca, host) = with_one_lineage();
    host.run(&LINK).expect_success();
    host.force("a.test").expect_success();
    for point in 1.. {
        let mut crashed = false;
        for args in [UNDO, LINK] {
            crashed |= Process::run(
                host.command(&args)
                    .env("CERTKEEPER_CRASH_AT", point.to_string()),
            )
            .was_killed();
            assert_current(&host, "a.test", CERT, KEY);
            host.run(&args).expect_success();
            assert_eq!(host.path(KEY).is_symlink(), args == UNDO);
            assert_eq!(host.path("old/renewal/a.test.conf").exists(), args == UNDO);
            assert_current(&host, "a.test", CERT, KEY);
        }
        if !crashed {
            assert!(point > 4, "the crash points were not reached");
            break;
        }
        host.force("a.test").expect_success();
    }
}

#[test]
fn what_is_declared_already_is_left_as_it_is() {
    let (ca, mut host) = with_one_lineage();
    host.configure_local(&format!(
        "[http01]\nlisten = '127.0.0.1:{}'\n{}",
        ca.http_port,
        certificate("a.test", &["other.test"])
    ));
    host.renew();
    let (own, _daemon) = (host.leaf("a.test"), host.daemon());
    host.launcher
        .env
        .push(("REQUESTS_CA_BUNDLE".into(), ca.ca_file().into()));

    host.run(&IMPORT)
        .expect_success()
        .expect_text("a.test-certbot");

    host.run(&["check"]).expect_success();
    host.wait_for_state("a.test-certbot", "ok");
    assert_eq!(host.assert_state("a.test", "ok")["issuer"], "local");
    assert_eq!((host.leaf("a.test"), ca.orders()), (own, 1));
    host.force("a.test-certbot").expect_success();
    host.assert_issued_by("a.test-certbot", &ca);

    // An edited file is still known as this lineage's.
    host.write(
        "conf.d/a.test-certbot.toml",
        host.read("conf.d/a.test-certbot.toml")
            .replace("ecdsa-p256", "ecdsa-p384"),
    );
    let config = snapshot(&host.path("conf.d"));
    host.run(&IMPORT).expect_success();
    assert_eq!(snapshot(&host.path("conf.d")), config);
}

#[test]
fn an_expired_certificate_is_adopted_and_renewed_by_the_next_pass() {
    let (ca, host) = (Pebble::short_lived(2), Host::new());
    host.configure(&ca, "");
    certbot(&host, &ca, "certonly --standalone -d a.test", &[]);
    let old = Certificate::read(host.path(CERT));
    wait_until("it has expired", || {
        std::time::SystemTime::now() > old.not_after + std::time::Duration::from_secs(1)
    });

    host.run(&IMPORT).expect_success().expect_text("expired");

    host.assert_state("a.test", "expired");
    assert_eq!(ca.orders(), 1);
    host.run(&["renew"]);
    assert_ne!(host.assert_matching_pair("a.test").serial, old.serial);
}

#[test]
fn plugins_are_translated_or_named_and_secrets_stay_out_of_the_config() {
    const SECRET: &str = "c2VjcmV0LXRoYXQtc3RheXMtcHJpdmF0ZQ==";
    let (_ca, host) = with_one_lineage();
    let credentials = host.write(
        "dns.ini",
        format!(
            "dns_rfc2136_server = 127.0.0.1\ndns_rfc2136_port = 5353\ndns_rfc2136_name = acme.\n\
             dns_rfc2136_secret = {SECRET}\ndns_rfc2136_algorithm = HMAC-SHA512\n"
        ),
    );
    let lineage = host.read("old/renewal/a.test.conf");
    for (name, plugin) in [
        (
            "updates",
            format!(
                "dns-rfc2136\ndns_rfc2136_credentials = {}",
                credentials.display()
            ),
        ),
        ("server", "nginx\ninstaller = nginx".into()),
        ("hosted", "dns-elsewhere".into()),
        (
            "token",
            format!("standalone\nrenew_hook = notify --token {SECRET}"),
        ),
        ("unfit", "webroot\nwebroot_path = ~/www".into()),
    ] {
        host.write(
            format!("old/renewal/{name}.conf"),
            lineage.replace("= standalone", &format!("= {plugin}")),
        );
    }

    let output = host
        .run(&IMPORT)
        .expect_code(1)
        .expect_text("dns-elsewhere");

    assert!(!host.path("conf.d/unfit.toml").exists());
    host.run(&["check"]).expect_success();
    assert_eq!(
        section(&host, "server")["web_server"].as_str(),
        Some("nginx")
    );
    assert!(
        host.assert_state("hosted", "at-risk")["error"]
            .as_str()
            .unwrap()
            .contains("dns-elsewhere")
    );
    assert_eq!(section(&host, "updates")["dns"].as_str(), Some("rfc2136"));
    assert!(
        host.read("conf.d/dns.rfc2136.toml")
            .contains("127.0.0.1:5353")
    );
    assert!(
        !output.text().contains(SECRET)
            && !format!("{:?}", snapshot(&host.path("conf.d"))).contains(SECRET)
    );
    let secrets = snapshot(&host.path("secrets"));
    assert_eq!(secrets.len(), 2);
    assert!(
        secrets
            .values()
            .all(|(mode, text)| mode & 0o777 == 0o600 && text.contains(SECRET))
    );
}

#[test]
fn a_wrong_folder_changes_nothing() {
    let host = Host::new();
    host.run(&IMPORT).expect_code(2).expect_text("cannot read");
    host.run(&["import", "certbot", "."])
        .expect_code(2)
        .expect_text("/etc/letsencrypt");
    host.run(&["import", "certbot", ".", "--link", "--undo"])
        .expect_code(2);
    assert!(files_under(&host.path("")).is_empty());
}
