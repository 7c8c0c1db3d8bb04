//! certbot's hooks and settings keep their meaning.

use std::fs;

use super::clients::*;
use crate::harness::*;

const LINK: [&str; 4] = ["import", "certbot", OLD, "--link"];

fn configured() -> (Pebble, Host) {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, "");
    (ca, host)
}

fn log(host: &Host, text: &str) -> String {
    format!("echo \"{text}\" >> {}", path(host, "hooks.log"))
}

#[test]
fn shared_pre_and_post_hooks_run_once_around_the_orders() {
    let (ca, host) = configured();
    let hooks = [
        "--pre-hook",
        &(log(&host, "open") + "; false"),
        "--post-hook",
        &log(&host, "close"),
    ];
    for name in ["a.test", "b.test", "c.test"] {
        certbot(
            &host,
            &ca,
            &format!("certonly --standalone -d {name}"),
            &hooks,
        );
    }
    host.run(&LINK).expect_success();
    host.write("hooks.log", "");
    host.run(&["renew", "--force", "--all"]).expect_success();
    assert_eq!(host.lines("hooks.log"), ["open", "close"]);
}

#[test]
fn a_deploy_hook_in_any_syntax_of_cli_ini_sees_the_old_folder() {
    let (ca, host) = configured();
    certbot(&host, &ca, "certonly --standalone -d a.test", &[]);
    let hook = host.script(
        "hook",
        "cp \"$RENEWED_LINEAGE/cert.pem\" \"$RENEWED_LINEAGE/copy\"; echo \"$RENEWED_LINEAGE\" >> hooks.log",
    );
    for form in [
        "deploy-hook CMD",
        "deploy-hook: CMD",
        "--deploy-hook = CMD",
        "[any]\ndeploy-hook = CMD",
    ] {
        host.write(
            "old/cli.ini",
            form.replace("CMD", hook.to_str().unwrap()) + "\n",
        );
        host.run(&["import", "certbot", OLD, "--dry-run"])
            .expect_text(&format!("deploy_hook = {hook:?}"));
    }
    host.run(&LINK).expect_success();
    host.force("a.test");
    assert_eq!(host.lines("hooks.log"), [path(&host, "old/live/a.test")]);
    assert_current(
        &host,
        "a.test",
        "old/live/a.test/copy",
        "old/live/a.test/privkey.pem",
    );
}

#[test]
fn manual_hooks_get_certbots_variables_for_http_and_dns() {
    let (ca, host) = configured();
    let _nginx = web_server(&host, &ca, &["a.test"]);
    let folder = path(&host, "www/a.test/.well-known/acme-challenge");
    let put = format!(
        "mkdir -p {folder}; printf %s \"$CERTBOT_VALIDATION\" > {folder}/$CERTBOT_TOKEN; echo id-1"
    );
    let add = format!(
        "{} present \"_acme-challenge.$CERTBOT_DOMAIN.\" \"$CERTBOT_VALIDATION\"; echo id-2",
        dns_hook(&host, &ca).display()
    );
    let clean = log(
        &host,
        "$CERTBOT_DOMAIN $CERTBOT_ALL_DOMAINS $CERTBOT_REMAINING_CHALLENGES $CERTBOT_AUTH_OUTPUT",
    );
    for (words, auth) in [("http -d a.test", &put), ("dns -d *.d.test", &add)] {
        let hooks = ["--manual-auth-hook", auth, "--manual-cleanup-hook", &clean];
        certbot(
            &host,
            &ca,
            &format!("certonly --manual --preferred-challenges {words}"),
            &hooks,
        );
    }
    let under_certbot = host.lines("hooks.log");
    host.run(&LINK).expect_success();
    fs::remove_file(host.path("hooks.log")).unwrap();
    host.force("a.test");
    host.force("d.test");
    assert_eq!(host.lines("hooks.log"), under_certbot);
}

#[test]
fn a_missing_webroot_keeps_the_certificate_and_the_account_with_certbot() {
    let (ca, host) = configured();
    let _nginx = web_server(&host, &ca, &["a.test"]);
    certbot(
        &host,
        &ca,
        "certonly --webroot -w www/a.test -d a.test --preferred-profile gone",
        &[],
    );
    let file = "old/renewal/a.test.conf";
    host.write(
        file,
        host.read(file)
            .replace(&path(&host, "www/a.test"), "/only/in/the/container"),
    );
    let tree = snapshot(&host.path(OLD));
    let output = host
        .run(&["import", "certbot", OLD, "--link", "--take-account"])
        .expect_code(1);
    output
        .expect_text("/only/in/the/container does not exist")
        .expect_text("certbot needs it for a.test");
    assert_eq!(snapshot(&host.path(OLD)), tree);

    fs::remove_file(host.path("conf.d/a.test.toml")).unwrap();
    host.run(&[
        "import",
        "certbot",
        OLD,
        "--link",
        "--take-account",
        "--webroot",
        "www/a.test",
    ])
    .expect_success();
    host.force("a.test");
    assert_eq!((ca.issued(), ca.accounts()), (2, 1));
}

#[test]
fn a_crash_while_the_account_moves_is_mended_by_running_it_again() {
    let (ca, host) = configured();
    certbot(&host, &ca, "certonly --standalone -d a.test", &[]);
    host.run(&["import", "certbot", OLD])
        .expect_success()
        .expect_text("--take-account");
    for point in 1.. {
        let mut crashed = false;
        for flag in ["--take-account", "--undo"] {
            let args = ["import", "certbot", OLD, flag];
            crashed |= Process::run(
                host.command(&args)
                    .env("CERTKEEPER_CRASH_AT", point.to_string()),
            )
            .was_killed();
            host.run(&args).expect_success();
            assert_eq!(
                host.run(&["account", "show", "pebble"])
                    .text()
                    .contains("valid"),
                flag != "--undo"
            );
        }
        if !crashed {
            break;
        }
    }
    certbot(&host, &ca, "renew --force-renewal", &[]);
    assert_eq!(ca.accounts(), 1);
}
