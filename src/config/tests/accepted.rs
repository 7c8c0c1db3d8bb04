//! What good configs mean.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::*;
use crate::config::dns_catalog::HOSTED;
use crate::model::dns::DnsProvider;
use crate::model::{ChallengeKind, Identifier, KeyType, Program, Secret, Usage};

fn web(parts: &[&str]) -> Certificate {
    Certificate::clone(&good(parts).certificates["web"])
}

fn strings<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

#[test]
fn the_shipped_configs_are_valid() {
    let quickstart = good(&[include_str!("../../../config/quickstart.toml")]);
    assert_eq!(quickstart.state_dir, Path::new("/etc/quickstart-state"));
    assert_eq!(
        strings(&quickstart.certificates["localhost"].request.names),
        ["localhost", "127.0.0.1"]
    );

    let example = include_str!("../../../config/config.toml");
    let shipped = good(&[example]);
    assert!(shipped.certificates.is_empty() && shipped.issuers.is_empty());
    let settings = example
        .lines()
        .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
    assert_eq!(
        good(&[&settings.collect::<Vec<_>>().join("\n")])
            .certificates
            .len(),
        2
    );
}

#[test]
fn the_manual_has_valid_examples() {
    let pages = [
        include_str!("../../../docs/config.md"),
        include_str!("../../../docs/cas.md"),
        include_str!("../../../docs/dns-providers.md"),
    ];
    for example in pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1))
    {
        assert!(
            good(&[example.split("```").next().unwrap()])
                .set_aside
                .is_empty()
        );
    }
}

#[test]
fn defaults() {
    let config = good(&[LETS_ENCRYPT, WEB]);
    assert!(config.watch && config.alert.is_none() && config.metrics.listen.is_empty());
    assert_eq!(strings(&config.http01.listen), ["0.0.0.0:80", "[::]:80"]);
    assert_eq!(
        strings(&config.tlsalpn01.listen),
        ["0.0.0.0:443", "[::]:443"]
    );
    let web = &config.certificates["web"];
    assert!(web.request.usages.is_empty());
    assert_eq!(
        (web.verify_timeout.as_secs(), web.hook_timeout.as_secs()),
        (10, 90)
    );
    let acme = web.issuers[0].acme().unwrap();
    assert_eq!(
        acme.endpoint.directory,
        "https://acme-v02.api.letsencrypt.org/directory"
    );
    assert_eq!(
        acme.staging_directory.as_deref(),
        Some("https://acme-staging-v02.api.letsencrypt.org/directory")
    );
    assert_eq!(acme.requests_per_second, Some(10));
}

#[test]
fn a_well_known_name_with_its_own_directory_is_another_ca() {
    let config = good(&[LETS_ENCRYPT, "directory = 'HTTPS://CA.test:14000/Dir'"]);
    let acme = config.issuers["letsencrypt"].acme().unwrap();
    assert_eq!(acme.endpoint.directory, "https://ca.test:14000/Dir");
    assert_eq!(
        (
            &acme.staging_directory,
            acme.concurrency,
            acme.requests_per_second
        ),
        (&None, 16, None)
    );
}

#[test]
fn every_key_of_the_host_and_an_issuer_arrives() {
    let config = good(&[
        "watch = false\n[http01]\nlisten = '127.0.0.1:81'\nredirect = true\nstateless = true\n",
        "[tlsalpn01]\nlisten = '[::1]:444'\n[metrics]\nlisten = '127.0.0.1:9402'\ntextfile = 'm.prom'\n",
        "[alert]\ncommand = 'page'\nwebhook_credential = 'url'\nca_file = 'chat.pem'\ntimeout = '1m 30s'\n",
        ACME,
        "staging_directory = 'https://s.test/dir'\ncontact = ['a@b.test', 'mailto:c@d.test']\nca_file = 'ca.pem'
        eab = { key_id = 'k', hmac_key_file = 'k.hmac' }\nstaging_eab = { key_id = 's', hmac_key_env = 'S' }
        root_file = 'root.pem'\naccount_key_file = '/a.pem'\ntimeout = '500ms'\nproxy = 'http://u:p@proxy.test:3128'
        profile = 'p'\npreferred_chain = 'X1'\nconcurrency = 2\nrequests_per_second = 3\nfailed_validations_per_hour = 4",
    ]);
    assert!(!config.watch);
    assert_eq!(
        config.http01,
        Http01 {
            listen: vec!["127.0.0.1:81".parse().unwrap()],
            redirect: true,
            stateless: true
        }
    );
    assert_eq!(strings(&config.tlsalpn01.listen), ["[::1]:444"]);
    assert_eq!(
        (config.metrics.listen.len(), config.metrics.textfile),
        (1, Some("/etc/ck/m.prom".into()))
    );
    let alert = config.alert.unwrap();
    assert_eq!(
        alert.webhook,
        Some(Webhook::Secret(Secret::Credential("url".into())))
    );
    assert!(alert.command.is_some() && alert.ca_file.is_some() && alert.timeout.as_secs() == 90);
    let expected = AcmeIssuer {
        endpoint: crate::model::Endpoint {
            directory: "https://ca.test/dir".into(),
            ca_file: Some("/etc/ck/ca.pem".into()),
            account_key_file: Some("/a.pem".into()),
            proxy: Some("http://u:p@proxy.test:3128".into()),
            timeout: Duration::from_millis(500),
        },
        staging_directory: Some("https://s.test/dir".into()),
        contact: vec!["mailto:a@b.test".into(), "mailto:c@d.test".into()],
        eab: Some(Eab {
            key_id: "k".into(),
            hmac_key: Secret::File("/etc/ck/k.hmac".into()),
        }),
        staging_eab: Some(Eab {
            key_id: "s".into(),
            hmac_key: Secret::Env("S".into()),
        }),
        root_file: Some("/etc/ck/root.pem".into()),
        profile: Some("p".into()),
        preferred_chain: Some("X1".into()),
        concurrency: 2,
        concurrency_v2: Concurrency::Fixed(2),
        requests_per_second: Some(3),
        failed_validations_per_hour: 4,
    };
    assert_eq!(config.issuers["ca"].acme(), Some(&expected));
}

#[test]
fn names_are_normalised_and_kept_once() {
    let web = web(&[
        ACME,
        "[certificate.web]\nnames = [' B.Test. ', 'bücher.test', 'b.test']",
    ]);
    assert_eq!(
        strings(&web.request.names),
        ["b.test", "xn--bcher-kva.test"]
    );
}

#[test]
fn an_address_may_take_its_profile_from_the_issuer() {
    let web = web(&[
        LETS_ENCRYPT,
        "profile = 'shortlived'\n[certificate.web]\nnames = '192.0.2.1'",
    ]);
    assert_eq!(
        web.request_to(&web.issuers[0]).profile.as_deref(),
        Some("shortlived")
    );
}

#[test]
fn local_certificates() {
    let server = web(&[
        LOCAL,
        "validity = '1s'\nroot_validity = '2s'\n[certificate.web]\nnames = '*.a.test'",
    ]);
    assert_eq!(Vec::from_iter(server.request.usages), [Usage::Server]);
    let root = LocalRoot::Own {
        validity: Duration::from_secs(2),
    };
    assert_eq!(
        server.issuers[0].kind,
        IssuerKind::Local(LocalIssuer {
            validity: Duration::from_secs(1),
            root
        })
    );
    let client = web(&[LOCAL, "[certificate.web]\nusages = 'client'"]);
    assert_eq!(client.request.subject.as_deref(), Some("CN=web"));
    let named = web(&[LOCAL, WEB, "subject = 'cn=admin, o=Example'"]);
    assert_eq!(named.request.subject.as_deref(), Some("CN=admin,O=Example"));
}

#[test]
fn each_name_gets_a_challenge_that_can_validate_it() {
    let names = "[certificate.web]\nnames = ['*.a.test', 'a.test', '192.0.2.1']\ndns = 'zone'\n";
    let kinds = |more| {
        let web = web(&[ACME, DNS, names, more]);
        web.request
            .names
            .iter()
            .map(|name| web.challenge.method(name).kind())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        kinds(""),
        [
            ChallengeKind::Dns01,
            ChallengeKind::Dns01,
            ChallengeKind::Http01
        ]
    );
    assert_eq!(
        kinds("challenge = 'http-01'"),
        [
            ChallengeKind::Dns01,
            ChallengeKind::Http01,
            ChallengeKind::Http01
        ]
    );
}

#[test]
fn a_certificate_overrides_the_defaults_of_http01() {
    let host = "[http01]\nwebroot = '/www'\nbefore = 'stop'\nafter = 'start'\n";
    let name: Identifier = "web.test".parse().unwrap();
    let challenge = |own| web(&[host, ACME, WEB, own]).challenge;
    assert_eq!(
        challenge("").method(&name),
        Method::Webroot(Path::new("/www"))
    );
    assert_eq!(
        challenge("webroots = { 'WEB.test' = 'w' }").method(&name),
        Method::Webroot(Path::new("/etc/ck/w"))
    );
    let listening = challenge("webroot = false\nbefore = 'halt'");
    assert_eq!(listening.method(&name), Method::HttpListener);
    assert_eq!(
        strings(&[listening.before.unwrap(), listening.after.unwrap()]),
        ["halt", "start"]
    );
}

#[test]
fn a_template_gives_defaults_with_the_name_filled_in() {
    let template = "[template.t]\nnames = ['{name}.test']\nkey_type = 'rsa-2048'\nreuse_key = true\nusages = 'client'
        services = '{name}'\ndeploy_hook = ['hook', '{name}']\nwebroots = { '{name}.test' = '/www/{name}' }
        [[template.t.output]]\npath = '/out/{name}.pem'\nformat = 'combined'\n[service.web]\nunit = 'web'\n";
    let web = web(&[
        ACME,
        template,
        "[certificate.web]\ntemplate = 't'\nkey_type = 'ecdsa-p384'",
    ]);
    assert_eq!(strings(&web.request.names), ["web.test"]);
    assert!(
        web.request.key_type == KeyType::EcdsaP384
            && web.reuse_key
            && web.request.usages.is_empty()
    );
    assert_eq!(
        (&*web.services[0].name, &*web.outputs[0].path),
        ("web", Path::new("/out/web.pem"))
    );
    assert_eq!(
        web.deploy_hooks[0].program,
        Program::Argv(vec!["hook".into(), "web".into()])
    );
    assert_eq!(
        web.challenge.method(&web.request.names[0]),
        Method::Webroot(Path::new("/www/web"))
    );
}

#[test]
fn delivery() {
    let web = web(&[
        LOCAL,
        WEB,
        "group = 110\nplaceholder = true\nrenew_before = '2d'\ncritical_before = '1d'
        deploy_hook = ['a', 'b']\ndeploy_hooks = ['c d', ['e', '']]
        verify = ['a.test', 'https://a.test/', '[::1]:8443', 'smtp://a.test', 'imap://::1', 'postgres://127.0.0.1']
        output = [
          { path = '/1', format = 'cert', adopt = true, in_place = true, on_retire = 'delete' },
          { path = '/2', format = 'key', owner = 0 },
          { path = '/3', format = 'pkcs12', group = 'java', password_env = 'P' },
          { path = '/4', format = 'key', mode = 0o400 },
          { path = '/5', format = 'ca', mode = '0444' },
        ]",
    ]);
    assert!(
        web.group.as_deref() == Some("110")
            && web.placeholder
            && web.renew_before > web.critical_before
    );
    assert_eq!(strings(&web.deploy_hooks), ["a", "c", "e"]);
    let verify = [
        "a.test:443",
        "[::1]:8443",
        "smtp://a.test:25",
        "imap://[::1]:143",
        "postgres://127.0.0.1:5432",
    ];
    assert_eq!(strings(&web.verify), verify);
    assert_eq!(
        Vec::from_iter(web.outputs.iter().map(|output| output.mode)),
        [0o644, 0o600, 0o640, 0o400, 0o444]
    );
    assert!(web.outputs[0].adopt && web.outputs[0].in_place && web.outputs[0].delete_on_retire);
    assert_eq!(web.outputs[1].owner.as_deref(), Some("0"));
    assert_eq!(web.outputs[2].password, Some(Secret::Env("P".into())));
}

#[test]
fn a_predefined_service_keeps_its_test_unless_it_is_reloaded_another_way() {
    let nginx = |keys| Service::clone(&good(&["[service.nginx]\n", keys]).services["nginx"]);
    let restarted = nginx("action = 'restart'\ntimeout = '5s'");
    assert_eq!(
        restarted.reload,
        Reload::Unit {
            names: vec!["nginx.service".into()],
            restart: true
        }
    );
    assert!(restarted.test.is_some() && restarted.timeout.as_secs() == 5);
    assert!(nginx("test = false").test.is_none() && nginx("unit = 'other'").test.is_none());
    let signalled = |signal| Reload::Signal {
        pid_file: "/p".into(),
        signal,
    };
    assert_eq!(nginx("pid_file = '/p'").reload, signalled(Signal::SIGHUP));
    assert_eq!(
        nginx("pid_file = '/p'\nsignal = 'sigusr2'").reload,
        signalled(Signal::SIGUSR2)
    );
}

#[test]
fn dns_sections() {
    let config = good(&["[dns.x]\nprovider = 'rfc2136'\nserver = '::1'\ntsig = { name = 'k', secret_file = 's' }
        resolvers = ['10.0.0.1', '10.0.0.2:54']\nzone = 'A.Test.'\npropagation_timeout = '0s'\nttl = '2m'
        propagation_delay = '3s'\nfollow_cname = false\nsequential = true"]);
    let dns = &config.dns["x"];
    let DnsProvider::Rfc2136 {
        server,
        tsig: Some(tsig),
    } = &dns.provider
    else {
        panic!("{dns:?}")
    };
    assert_eq!((&**server, &*tsig.algorithm), ("[::1]:53", "hmac-sha256"));
    assert_eq!(strings(&dns.resolvers), ["10.0.0.1:53", "10.0.0.2:54"]);
    assert_eq!(
        (
            dns.zone.as_deref(),
            dns.ttl,
            dns.propagation_delay.as_secs()
        ),
        (Some("a.test"), Some(120), 3)
    );
    assert!(dns.propagation_timeout.is_zero() && !dns.follow_cname && dns.sequential);
}

#[test]
fn every_hosted_provider_takes_its_keys() {
    for provider in HOSTED {
        let mut text = format!("[dns.x]\nprovider = '{}'\n", provider.name);
        let keys: Vec<_> = provider
            .options
            .iter()
            .filter(|key| key.name != "credentials")
            .collect();
        for key in &keys {
            text += &format!(
                "{} = '{}'\n",
                key.name,
                key.choices.first().unwrap_or(&"https://a.test")
            );
        }
        text.extend(
            provider
                .secrets
                .iter()
                .map(|key| format!("{}_env = 'S'\n", key.name)),
        );
        let config = good(&[&text]);
        let DnsProvider::Hosted {
            options, secrets, ..
        } = &config.dns["x"].provider
        else {
            panic!("{text}")
        };
        assert_eq!(
            (options.len(), secrets.len()),
            (keys.len(), provider.secrets.len())
        );
    }
}

#[test]
fn a_heartbeat_needs_no_other_alert() {
    let alert = good(&["[alert]\nheartbeat_env = 'PING'\ntimeout = '5s'"])
        .alert
        .unwrap();
    assert!(alert.heartbeat.is_some() && alert.webhook.is_none());
}

#[test]
fn a_textfile_that_node_exporter_ignores_is_a_warning() {
    says(
        &good(&["[metrics]\ntextfile = 'metrics.txt'"]).warnings[0],
        ".prom",
        "rename",
    );
    assert_eq!(good(&["[metrics]\ntextfile = 'metrics.prom'"]).warnings, []);
}
