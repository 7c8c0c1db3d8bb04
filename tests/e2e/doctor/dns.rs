//! CAA, and the test record.

use serde_json::json;

use super::scene::*;
use crate::harness::*;

/// `[dns.hook]`, whose calls are noted in `calls` before `body` runs.
fn hook(host: &Host, body: &str) -> String {
    let script = host.script("hook", &format!("echo \"$1 $2\" >> calls\n{body}"));
    format!(
        "[dns.hook]\nprovider = 'command'\ncommand = [{script:?}]\npropagation_timeout = '0s'\n"
    )
}

#[test]
fn caa_is_held_against_the_issuer_its_account_and_the_challenge() {
    isolated(|| {
        let ca = Pebble::start();
        ca.proxy.on(Kind::Directory, |call| {
            call.forward()
                .edit_json(|it| it["meta"]["caaIdentities"] = json!(["ca.test"]))
        });
        let host = Host::with_web(&ca);
        host.renew();
        let account = ca.proxy.requests(Kind::NewOrder)[0].protected()["kid"]
            .as_str()
            .unwrap()
            .to_owned();
        let mut config = hook(&host, "");
        for (name, tag, value) in [
            ("foreign", "issue", "other.test".to_owned()),
            ("ours", "issue", format!("ca.test; accounturi={account}")),
            ("theirs", "issue", format!("ca.test; accounturi={account}0")),
            (
                "method",
                "issue",
                "ca.test; validationmethods=http-01".to_owned(),
            ),
            ("wild", "issuewild", ";".to_owned()),
        ] {
            ca.dns.post(
                "/add-caa",
                &json!({
                    "host": format!("{name}.test."),
                    "policies": [{ "tag": tag, "value": value }],
                }),
            );
            config += &(certificate(
                name,
                &[&format!("a.b.{name}.test"), &format!("*.{name}.test")],
            ) + "dns = 'hook'\n");
        }
        host.configure(&ca, &config);

        doctor(&host, &ca)
            .expect(
                "foreign",
                "caa",
                "error",
                &["a.b.foreign.test", "foreign.test. CAA 0 issue \"ca.test\""],
            )
            .expect("ours", "caa", "ok", &["with our account"])
            .expect("theirs", "caa", "error", &[&format!("ours is {account}")])
            .expect("method", "caa", "error", &["not by dns-01"])
            .expect("wild", "caa", "ok", &["a.b.wild.test"])
            .expect("wild", "caa", "error", &["*.wild.test", "issuewild"]);
    });
}

#[test]
fn credentials_are_tried_against_a_real_name_server() {
    isolated(|| {
        const SECRET: &str = "c2VjcmV0IG9mIHRoZSBkb2N0b3IncyB0ZXN0cy4uLi4=";
        let (ca, host) = (Pebble::start(), Host::new());
        host.write(
            "bind/zone",
            "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\n",
        );
        let config = format!(
            "options {{ directory {:?}; pid-file none; session-keyfile none;
             listen-on {{ 127.0.0.1; }};
               listen-on-v6 {{ none; }}; recursion no; dnssec-validation no; }};
             controls {{ }}; key acme {{ algorithm hmac-sha256; secret \"{SECRET}\"; }};
             zone test {{ type primary; file \"zone\";
             update-policy {{ grant acme subdomain good.test TXT; }}; }};",
            host.path("bind")
        );
        let mut bind = Process::spawn(
            command("named")
                .args(["-g", "-n", "1", "-c"])
                .arg(host.write("bind/conf", config)),
        );
        bind.wait_for_log(" running\n");
        host.write("right", SECRET);
        host.write("wrong", SECRET.replace('c', "d"));
        let section = |name| {
            let tsig = format!("tsig = {{ name = 'acme', secret_file = '{name}' }}");
            format!(
                "[dns.{name}]\nprovider = 'rfc2136'\nserver = '127.0.0.1'\n\
                 resolvers = '127.0.0.1'\n{tsig}\n"
            )
        };
        let uses = [
            ("good", "right"),
            ("denied", "right"),
            ("forged", "wrong"),
            ("bare", "absent"),
        ];
        let certificates = uses.map(|(name, dns)| {
            certificate(name, &[&format!("*.{name}.test")]) + &format!("dns = '{dns}'\n")
        });
        host.configure(
            &ca,
            &(["right", "wrong", "absent"].map(section).concat() + &certificates.concat()),
        );

        doctor_with(&host, &[])
            .expect(
                "good",
                "dns-01",
                "ok",
                &["_acme-challenge.good.test", "seen"],
            )
            .expect("denied", "dns-01", "error", &["REFUSED"])
            .expect("forged", "dns-01", "error", &["BADSIG"])
            .expect("bare", "secret", "error", &["absent"]);

        let left = Process::run(command("dig").args([
            "-r",
            "+short",
            "@127.0.0.1",
            "_acme-challenge.good.test",
            "TXT",
        ]));
        assert_eq!(left.expect_success().stdout, "");
    });
}

#[test]
fn an_interruption_withdraws_the_record_and_a_failure_to_is_reported() {
    isolated(|| {
        let (ca, host) = (Pebble::start(), Host::new());
        let never_seen = hook(&host, "").replace("'0s'", "'5m'");
        host.configure(&ca, &format!("{never_seen}{}dns = 'hook'", web()));
        let mut running = host.spawn(&[
            "doctor",
            "--json",
            "--resolver",
            &ca.dns.address.to_string(),
        ]);
        running.wait_until("the record is published", |_| {
            !host.lines("calls").is_empty()
        });

        running.signal(Signal::SIGINT);

        Findings::of(running.wait()).expect("", "doctor", "error", &["interrupted"]);
        assert_eq!(
            host.lines("calls"),
            ["present", "cleanup"].map(|verb| format!("{verb} _acme-challenge.example.test."))
        );

        host.configure(
            &ca,
            &format!(
                "{}{}dns = 'hook'",
                hook(&host, "test \"$1\" = present"),
                web()
            ),
        );
        doctor(&host, &ca).expect(
            "",
            "leftover",
            "error",
            &["_acme-challenge.example.test", "by hand"],
        );
    });
}

#[test]
fn many_certificates_share_their_checks() {
    isolated(|| {
        let (ca, mut host) = (Pebble::start(), Host::new());
        let systemctl = host.script(
            "bin/systemctl",
            "echo \"$1\" >> asked; printf 'LoadState=loaded\\nActiveState=active\\nUser=\\n'",
        );
        host.launcher
            .env
            .push(("PATH".into(), systemctl.parent().unwrap().into()));
        let one = |n| {
            certificate(&format!("c{n}"), &[&format!("c{n}.example.test")])
                + "dns = 'hook'\nservices = 'haproxy'\n"
        };
        host.configure(
            &ca,
            &(hook(&host, "") + "zone = 'example.test'\n" + &(0..300).map(one).collect::<String>()),
        );

        doctor(&host, &ca)
            .expect_no_problem()
            .expect("c299", "dns-01", "ok", &[])
            .expect("c299", "service", "ok", &[]);

        assert_eq!(
            (host.lines("calls").len(), ca.proxy.count(Kind::Any)),
            (2, 1)
        );
        assert_eq!(host.read("asked"), "show\n".repeat(3));
    });
}
