//! The JSON of the stored types, against what each format pinned.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::FORMAT;
use crate::model::dns::{DnsProvider, DnsSettings, Tsig};
use crate::model::{self, *};
use crate::store::files::accounts::Registration;

/// Every field is spelled out, so that a new one does not compile until it is here, and then fails the comparison.
#[test]
fn no_stored_type_changes_without_a_new_format() {
    let (samples, path) = (samples(), fixture(FORMAT, "types.json"));
    if is_writing() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("{samples:#}\n")).unwrap();
    }
    let pinned: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(
        samples, pinned,
        "a stored type changed: add a migration, as docs/architecture.md describes"
    );
    let record: Record = serde_json::from_value(pinned["record"].clone()).unwrap();
    assert_eq!(json!(record), pinned["record"]);
}

fn samples() -> Value {
    let (at, span, print, text) = (
        Timestamp::from_seconds(1_800_000_000),
        Duration::from_secs(30),
        Fingerprint::of("x"),
        || "text".to_owned(),
    );
    let wait = Wait {
        since: at,
        until: at + span,
    };
    let trouble = RetryState {
        error: text(),
        count: 2,
        since: at,
        wait,
        inputs: print,
    };
    let names = ["*.example.org", "192.0.2.1"]
        .map(|name| name.parse().unwrap())
        .to_vec();
    let request = Request {
        names,
        key_type: KeyType::Rsa2048,
        profile: Some(text()),
        subject: Some(text()),
        usages: [Usage::Server, Usage::Client].into(),
        ..Default::default()
    };
    let [argv, shell] = [
        model::Program::Argv(vec![text()]),
        model::Program::Shell(text()),
    ]
    .map(|program| Command {
        program,
        directory: "/etc".into(),
    });
    let secrets = [
        Secret::File("/secret".into()),
        Secret::Env(text()),
        Secret::Credential(text()),
    ];
    let providers = [
        DnsProvider::Rfc2136 {
            server: text(),
            tsig: Some(Tsig {
                name: text(),
                algorithm: text(),
                secret: secrets[0].clone(),
            }),
        },
        DnsProvider::Command(shell.clone()),
        DnsProvider::Hosted {
            kind: text(),
            options: [(text(), text())].into(),
            secrets: [(text(), secrets[1].clone())].into(),
        },
    ];
    let records = providers.map(|provider| {
        let resolvers = vec!["192.0.2.53:53".parse().unwrap()];
        let dns = DnsSettings {
            name: text(),
            provider,
            resolvers,
            propagation_timeout: span,
            propagation_delay: span,
            zone: Some(text()),
            follow_cname: true,
            sequential: true,
            ttl: Some(60),
            timeout: span,
        };
        ChallengeResponse::Txt {
            fqdn: text(),
            zone: Some(text()),
            value: text(),
            dns: Arc::new(dns),
        }
    });
    let placements = [
        ChallengeResponse::Http {
            token: text(),
            key_authorization: text(),
        },
        ChallengeResponse::TlsAlpn {
            identifier: "example.org".parse().unwrap(),
            key_authorization: text(),
        },
        ChallengeResponse::Webroot {
            path: "/srv/a/b".into(),
            key_authorization: text(),
            folders: vec!["/srv/a".into()],
        },
    ];
    let reloads = [
        Reload::Unit {
            names: vec![text()],
            restart: true,
        },
        Reload::Command(argv.clone()),
        Reload::Signal {
            pid_file: "/run/pid".into(),
            signal: nix::sys::signal::Signal::SIGHUP,
        },
    ];
    let owned = Owned {
        written: Some(print),
        writing: Some(print),
        delete_on_retire: true,
        folders: vec!["/srv".into()],
        password_stamp: Some(print),
        inode: None,
    };
    let ledger = OwnedResources {
        outputs: [("/srv/web.pem".into(), owned)].into(),
        services: reloads
            .map(|reload| {
                Arc::new(Service {
                    name: text(),
                    reload,
                    test: Some(argv.clone()),
                    timeout: span,
                    window: None,
                })
            })
            .into(),
        published: placements
            .into_iter()
            .chain(records)
            .map(|response| Published {
                attempt: 1,
                response,
                retry: Some(trouble.clone()),
            })
            .collect(),
        revoked: [(Revision(1), at)].into(),
        rollback: Some(Rollback {
            to: Revision(2),
            counter: Revision(3),
            at,
            declared: print,
        }),
        removal: Some(Removal { force: true }),
        ..Default::default()
    };
    let delivery = Delivery {
        done: Some(print),
        in_use_until: Some(at),
        stopped: true,
        reload_after_delete: true,
        retry: Some(Box::new(trouble.clone())),
        ..Default::default()
    };
    let consumers = [
        TargetId::Files,
        TargetId::Output("/srv/web.pem".into()),
        TargetId::Hook(print),
        TargetId::Service(text()),
        TargetId::Verify(text()),
    ];
    let endpoint = Endpoint {
        directory: text(),
        ca_file: Some("/ca".into()),
        account_key_file: Some("/key".into()),
        proxy: Some(text()),
        timeout: span,
    };
    let order = Some(OrderRef {
        url: text(),
        account: text(),
        placed_at: at,
        links: Default::default(),
    });
    let attempt = Attempt {
        number: 4,
        revision: Revision(4),
        reason: text(),
        opened_at: at,
        request: request.clone(),
        issuer: text(),
        directory: text(),
        endpoint: Some(endpoint),
        early: 1,
        order,
        finalized_at: Some(at),
    };
    let issued = Issued {
        ranks_at: None,
        revision: Revision(2),
        request,
        issuer: text(),
        directory: text(),
        serial: text(),
        not_before: at,
        not_after: at,
        obtained_at: at,
        fingerprint: print,
        ari_id: Some(text()),
        early: 1,
        adopted: true,
    };
    let record = Record {
        counter: Revision(3),
        attempts: 4,
        events: 5,
        failures: 6,
        current: Some(issued),
        changed_at: at,
        reissue_reason: Some(ReissueReason::KeyLost),
        attempt: Some(Box::new(attempt)),
        forced: true,
        failure: Some(Box::new(IssuanceFailure {
            retry: trouble,
            tried: vec![text()],
            wasted_order: true,
        })),
        renewal_info: Some(RenewalInfo {
            fresh: wait,
            window: Some(Window {
                start: at,
                end: at,
                chosen: at,
            }),
            explanation_url: Some(text()),
        }),
        trust: Some(print),
        deliveries: consumers
            .map(|consumer| (consumer, delivery.clone()))
            .into(),
        owned: ledger,
        stamp: Some(print),
        preflight: None,
        source: Some("/etc/web.toml".into()),
        ..Default::default()
    };
    use EventKind as E;
    json!({
        "record": record,
        "event": Event { number: 1, at, kind: E::Issued, revision: Revision(1), message: text() },
        "event kinds": [E::Attempt, E::Issued, E::Abandoned, E::Error, E::Installed, E::Output, E::Hook, E::Reload, E::Verified, E::Rollback, E::Revoked, E::Repair],
        "limits": [Limit::Hold(RetryAfter { wait, reason: text() }), Limit::Failures(vec![at]), Limit::Debt(wait)],
        "commands": [argv, shell],
        "secrets": secrets,
        "key types": KeyType::ALL,
        "damage": [ReissueReason::KeyLost, ReissueReason::RootLost],
        "account": Registration { directory: text(), url: text(), contact: Some(vec![text()]) },
    })
}

fn fixture(format: u32, file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("tests/fixtures/format-{format}"))
        .join(file)
}

fn is_writing() -> bool {
    std::env::var_os("WRITE_FIXTURES").is_some()
}
