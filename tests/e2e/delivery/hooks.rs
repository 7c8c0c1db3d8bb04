//! certbot-style deploy hooks, and hooks that call certkeeper.

use super::scene::*;
use crate::harness::*;

const CERTKEEPER: &str = env!("CARGO_BIN_EXE_certkeeper");

#[test]
fn a_deploy_hook_gets_the_variables_of_certbot_once_per_revision() {
    let host = Host::new();
    let hook = concat!(
        r#"echo "$RENEWED_LINEAGE|$RENEWED_DOMAINS" >> told; "#,
        r#"cp "$RENEWED_LINEAGE/cert.pem" hook.pem"#
    );
    host.configure_local(&format!(
        "{}deploy_hook = {hook:?}",
        certificate("web", &[NAME, "www.example.test"])
    ));
    let told = format!(
        "{}|{NAME} www.example.test",
        host.state("certs/web").display()
    );

    host.renew();
    host.renew();
    assert_eq!(host.lines("told"), [told.as_str()]);

    host.force("web").expect_success();
    assert_eq!(host.lines("told"), [told.as_str(); 2]);
    assert_loaded(&host, "hook");
}

#[test]
fn a_deploy_hook_runs_until_it_has_succeeded_once() {
    let host = host_with_web(
        "deploy_hooks = ['echo run >> flaky; test -e mended', ['sh', '-c', 'echo run >> sound']]",
    );

    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "undelivered"), &["hook"]);

    host.write("mended", "");
    let failed_runs = host.lines("flaky").len();
    host.renew();
    host.renew();
    assert_eq!(
        (host.lines("flaky").len(), host.lines("sound").len()),
        (failed_runs + 1, 1)
    );
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[test]
fn a_deploy_hook_that_hangs_is_cut_off() {
    let host = host_with_web("deploy_hook = ['sleep', '600']\nhook_timeout = '1s'");
    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "undelivered"), &["hook"]);
}

#[test]
fn hooks_and_reloads_may_call_the_commands_that_only_read() {
    in_a_pass_and_in_the_daemon(
        &format!(
            "{CERTKEEPER:?} status --json > $1.json || [ $? = 1 ]\n\
             {CERTKEEPER:?} files > /dev/null\n{CERTKEEPER:?} history web > /dev/null"
        ),
        |host, caller| {
            let status: serde_json::Value =
                serde_json::from_str(&host.read(format!("{caller}.json"))).unwrap();
            assert_eq!(status["certificates"][0]["revision"], 1, "{status:#}");
        },
    );
}

#[test]
fn a_hook_that_calls_a_command_which_would_wait_for_it_gets_an_error() {
    in_a_pass_and_in_the_daemon(
        &format!(
            "{CERTKEEPER:?} renew || echo $? > $1.codes\n\
             {CERTKEEPER:?} deploy web || echo $? >> $1.codes"
        ),
        |host, caller| assert_eq!(host.lines(format!("{caller}.codes")), ["1", "1"]),
    );
}

/// Runs `script` as a deploy hook and as a reload. It and `check` are told which of the two it is.
fn in_a_pass_and_in_the_daemon(script: &str, check: impl Fn(&Host, &str)) {
    for in_daemon in [false, true] {
        let host = Host::new();
        let script = host.script("call", script);
        let service = format!("[service.app]\ncommand = [{script:?}, 'reload']");
        declare_web(
            &host,
            &format!("deploy_hook = [{script:?}, 'hook']\nservices = 'app'\n{service}"),
        );

        let daemon = in_daemon.then(|| host.daemon());
        if daemon.is_none() {
            host.renew();
        }
        host.wait_for_revision("web", 1);

        check(&host, "hook");
        check(&host, "reload");
    }
}
