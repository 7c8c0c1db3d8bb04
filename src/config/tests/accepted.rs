//! What good configs mean.

use std::time::Duration;

use super::*;
use crate::config::dns_catalog::HOSTED;
use crate::model::ChallengeKind::{Dns01, Http01};
use crate::model::dns::DnsProvider;
use crate::model::{
    Endpoint, Identifier, KeyType, Program, Reload, Secret, Service, Signal, Usage,
};

/// The certificate `web` of a good config.
#[track_caller]
fn web(parts: &[&str]) -> Certificate {
    Certificate::clone(&good(parts).certificates["web"])
}

fn strings<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

#[test]
fn the_quickstart_config_is_valid() {
    let config = good(&[include_str!("../../../config/quickstart.toml")]);
    assert_eq!(config.state_dir, Path::new("/etc/quickstart-state"));

    let names = &config.certificates["localhost"].request.names;
    assert_eq!(strings(names), ["localhost", "127.0.0.1"]);
}

#[test]
fn the_shipped_config_is_valid_with_and_without_its_examples() {
    let text = include_str!("../../../config/config.toml");
    let config = good(&[text]);
    assert!(config.certificates.is_empty());
    assert!(config.issuers.is_empty());

    let examples: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|comment| !comment.starts_with(' '))
        .collect();
    assert_eq!(good(&[&examples.join("\n")]).certificates.len(), 2);
}

#[test]
fn the_manual_has_valid_examples() {
    for page in [
        include_str!("../../../docs/config.md"),
        include_str!("../../../docs/cas.md"),
        include_str!("../../../docs/dns-providers.md"),
    ] {
        for after_fence in page.split("```toml\n").skip(1) {
            let (example, _) = after_fence.split_once("```").unwrap();
            assert!(good(&[example]).set_aside.is_empty());
        }
    }
}

#[test]
fn defaults() {
    let config = good(&[LETS_ENCRYPT, WEB]);
    assert!(config.watch);
    assert!(config.alert.is_none());
    assert!(config.metrics.listen.is_empty());
    assert_eq!(strings(&config.http01.listen), ["0.0.0.0:80", "[::]:80"]);
    assert_eq!(
        strings(&config.tlsalpn01.listen),
        ["0.0.0.0:443", "[::]:443"]
    );

    let web = &config.certificates["web"];
    assert!(web.request.usages.is_empty());
    assert_eq!(web.verify_timeout, Duration::from_secs(10));
    assert_eq!(web.hook_timeout, Duration::from_secs(90));

    let acme = web.issuers[0].acme().unwrap();
    assert_eq!(
        acme.endpoint.directory,
        "https://acme-v02.api.letsencrypt.org/directory"
    );
    assert_eq!(
        acme.staging_directory.as_deref(),
        Some("https://acme-staging-v02.api.letsencrypt.org/directory")
    );
    assert_eq!(acme.concurrency, Concurrency::Fixed(8));
    assert_eq!(acme.requests_per_second, Some(10));
}

#[test]
fn a_well_known_name_with_its_own_directory_is_another_ca() {
    let config = good(&[LETS_ENCRYPT, "directory = 'HTTPS://CA.test:14000/Dir'"]);
    let acme = config.issuers["letsencrypt"].acme().unwrap();

    assert_eq!(acme.endpoint.directory, "https://ca.test:14000/Dir");
    assert_eq!(acme.staging_directory, None);
    assert_eq!(acme.concurrency, Concurrency::Adaptive);
    assert_eq!(acme.requests_per_second, None);
}

#[test]
fn every_key_of_the_host_arrives() {
    let config = good(&[
        "watch = false
        [http01]
        listen = '127.0.0.1:81'
        redirect = true
        stateless = true
        [tlsalpn01]
        listen = '[::1]:444'
        [metrics]
        listen = '127.0.0.1:9402'
        textfile = 'm.prom'
        [alert]
        command = 'page'
        webhook_credential = 'url'
        ca_file = 'chat.pem'
        timeout = '1m 30s'\n",
        ACME,
    ]);

    assert!(!config.watch);
    assert_eq!(strings(&config.http01.listen), ["127.0.0.1:81"]);
    assert!(config.http01.redirect);
    assert!(config.http01.stateless);
    assert_eq!(strings(&config.tlsalpn01.listen), ["[::1]:444"]);
    assert_eq!(strings(&config.metrics.listen), ["127.0.0.1:9402"]);
    assert_eq!(config.metrics.textfile, Some("/etc/ck/m.prom".into()));

    let alert = config.alert.unwrap();
    let url = Secret::Credential("url".into());
    assert_eq!(alert.webhook, Some(Webhook::Secret(url)));
    assert!(alert.command.is_some());
    assert!(alert.ca_file.is_some());
    assert_eq!(alert.timeout, Duration::from_secs(90));
}

#[test]
fn every_key_of_an_issuer_arrives() {
    let config = good(&[
        ACME,
        "staging_directory = 'https://s.test/dir'
        contact = ['a@b.test', 'mailto:c@d.test']
        ca_file = 'ca.pem'
        eab = { key_id = 'k', hmac_key_file = 'k.hmac' }
        staging_eab = { key_id = 's', hmac_key_env = 'S' }
        root_file = 'root.pem'
        account_key_file = '/a.pem'
        timeout = '500ms'
        proxy = 'http://u:p@proxy.test:3128'
        profile = 'p'
        preferred_chain = 'X1'
        concurrency = 2
        requests_per_second = 3
        failed_validations_per_hour = 4",
    ]);

    let expected = AcmeIssuer {
        endpoint: Endpoint {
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
        concurrency: Concurrency::Fixed(2),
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
    let request = web.request_to(&web.issuers[0]);
    assert_eq!(request.profile.as_deref(), Some("shortlived"));
}

#[test]
fn local_certificates() {
    let server = web(&[
        LOCAL,
        "validity = '1s'\nroot_validity = '2s'\n[certificate.web]\nnames = '*.a.test'",
    ]);
    let issuer = LocalIssuer {
        validity: Duration::from_secs(1),
        root: LocalRoot::Own {
            validity: Duration::from_secs(2),
        },
    };
    assert_eq!(server.issuers[0].kind, IssuerKind::Local(issuer));
    assert_eq!(Vec::from_iter(server.request.usages), [Usage::Server]);

    let client = web(&[LOCAL, "[certificate.web]\nusages = 'client'"]);
    assert_eq!(client.request.subject.as_deref(), Some("CN=web"));

    let named = web(&[LOCAL, WEB, "subject = 'cn=admin, o=Example'"]);
    assert_eq!(named.request.subject.as_deref(), Some("CN=admin,O=Example"));
}

#[test]
fn each_name_gets_a_challenge_that_can_validate_it() {
    let section = "[certificate.web]\nnames = ['*.a.test', 'a.test', '192.0.2.1']\ndns = 'zone'\n";

    for (setting, expected) in [
        ("", [Dns01, Dns01, Http01]),
        ("challenge = 'http-01'", [Dns01, Http01, Http01]),
    ] {
        let web = web(&[ACME, DNS, section, setting]);
        let names = web.request.names.iter();
        let kinds: Vec<_> = names
            .map(|name| web.challenge.method(name).kind())
            .collect();
        assert_eq!(kinds, expected, "{setting}");
    }
}

#[test]
fn a_certificate_overrides_the_defaults_of_http01() {
    let host = "[http01]\nwebroot = '/www'\nbefore = 'stop'\nafter = 'start'\n";
    let name: Identifier = "web.test".parse().unwrap();
    let challenge_with = |settings| web(&[host, ACME, WEB, settings]).challenge;

    let inheriting = challenge_with("");
    assert_eq!(inheriting.method(&name), Method::Webroot(Path::new("/www")));

    let by_name = challenge_with("webroots = { 'WEB.test' = 'w' }");
    assert_eq!(
        by_name.method(&name),
        Method::Webroot(Path::new("/etc/ck/w"))
    );

    let listening = challenge_with("webroot = false\nbefore = 'halt'");
    assert_eq!(listening.method(&name), Method::HttpListener);
    assert_eq!(listening.before.unwrap().to_string(), "halt");
    assert_eq!(listening.after.unwrap().to_string(), "start");
}

#[test]
fn a_template_gives_defaults_with_the_name_filled_in() {
    let web = web(&[
        ACME,
        "[template.t]
        names = ['{name}.test']
        key_type = 'rsa-2048'
        reuse_key = true
        usages = 'client'
        services = '{name}'
        deploy_hook = ['hook', '{name}']
        webroots = { '{name}.test' = '/www/{name}' }
        [[template.t.output]]
        path = '/out/{name}.pem'
        format = 'combined'
        [service.web]
        unit = 'web'
        [certificate.web]
        template = 't'
        key_type = 'ecdsa-p384'",
    ]);

    assert_eq!(strings(&web.request.names), ["web.test"]);
    assert_eq!(web.request.key_type, KeyType::EcdsaP384);
    assert!(web.reuse_key);
    assert!(web.request.usages.is_empty());
    assert_eq!(web.services[0].name, "web");
    assert_eq!(web.outputs[0].path, Path::new("/out/web.pem"));

    let hook = Program::Argv(vec!["hook".into(), "web".into()]);
    assert_eq!(web.deploy_hooks[0].program, hook);
    let method = web.challenge.method(&web.request.names[0]);
    assert_eq!(method, Method::Webroot(Path::new("/www/web")));
}

#[test]
fn delivery() {
    let web = web(&[
        LOCAL,
        WEB,
        "group = 110
        placeholder = true
        renew_before = '2d'
        critical_before = '1d'
        deploy_hook = ['a', 'b']
        deploy_hooks = ['c d', ['e', '']]
        verify = [
          'a.test', 'https://a.test/', '[::1]:8443',
          'smtp://a.test', 'imap://::1', 'postgres://127.0.0.1',
        ]",
    ]);

    assert_eq!(web.group.as_deref(), Some("110"));
    assert!(web.placeholder);
    assert!(web.renew_before > web.critical_before);
    assert_eq!(strings(&web.deploy_hooks), ["a", "c", "e"]);

    let addresses = [
        "a.test:443",
        "[::1]:8443",
        "smtp://a.test:25",
        "imap://[::1]:143",
        "postgres://127.0.0.1:5432",
    ];
    assert_eq!(strings(&web.verify), addresses);
}

#[test]
fn outputs() {
    let Certificate { outputs, .. } = web(&[
        LOCAL,
        WEB,
        "output = [
          { path = '/1', format = 'cert', adopt = true, in_place = true, on_retire = 'delete' },
          { path = '/2', format = 'key', owner = 0 },
          { path = '/3', format = 'pkcs12', group = 'java', password_env = 'P' },
          { path = '/4', format = 'key', mode = 0o400 },
          { path = '/5', format = 'ca', mode = '0444' },
        ]",
    ]);

    let modes: Vec<_> = outputs.iter().map(|output| output.mode).collect();
    assert_eq!(modes, [0o644, 0o600, 0o640, 0o400, 0o444]);
    assert!(outputs[0].adopt);
    assert!(outputs[0].in_place);
    assert!(outputs[0].delete_on_retire);
    assert_eq!(outputs[1].owner.as_deref(), Some("0"));
    assert_eq!(outputs[2].password, Some(Secret::Env("P".into())));
}

#[test]
fn a_predefined_service_keeps_its_test_unless_it_is_reloaded_another_way() {
    let nginx = |keys| Service::clone(&good(&["[service.nginx]\n", keys]).services["nginx"]);

    let restarted = nginx("action = 'restart'\ntimeout = '5s'");
    let restart = Reload::Unit {
        names: vec!["nginx.service".into()],
        restart: true,
    };
    assert_eq!(restarted.reload, restart);
    assert_eq!(restarted.timeout, Duration::from_secs(5));
    assert!(restarted.test.is_some());

    assert!(nginx("test = false").test.is_none());
    assert!(nginx("unit = 'other'").test.is_none());

    for (keys, signal) in [
        ("pid_file = '/p'", Signal::SIGHUP),
        (
            "pid_file = '/p'\nsignal = 'sigusr2'",
            "SIGUSR2".parse().unwrap(),
        ),
    ] {
        let pid_file = "/p".into();
        assert_eq!(nginx(keys).reload, Reload::Signal { pid_file, signal });
    }
}

#[test]
fn dns_sections() {
    let config = good(&["[dns.x]
        provider = 'rfc2136'
        server = '::1'
        tsig = { name = 'k', secret_file = 's' }
        resolvers = ['10.0.0.1', '10.0.0.2:54']
        zone = 'A.Test.'
        propagation_timeout = '0s'
        ttl = '2m'
        propagation_delay = '3s'
        follow_cname = false
        sequential = true"]);

    let dns = &config.dns["x"];
    let DnsProvider::Rfc2136 { server, tsig } = &dns.provider else {
        panic!("{dns:?}")
    };
    assert_eq!(server, "[::1]:53");
    assert_eq!(tsig.as_ref().unwrap().algorithm, "hmac-sha256");
    assert_eq!(strings(&dns.resolvers), ["10.0.0.1:53", "10.0.0.2:54"]);
    assert_eq!(dns.zone.as_deref(), Some("a.test"));
    assert_eq!(dns.ttl, Some(120));
    assert_eq!(dns.propagation_delay, Duration::from_secs(3));
    assert_eq!(dns.propagation_timeout, Duration::ZERO);
    assert!(!dns.follow_cname);
    assert!(dns.sequential);
}

#[test]
fn every_hosted_provider_takes_its_keys() {
    for provider in HOSTED {
        let mut text = format!("[dns.x]\nprovider = '{}'\n", provider.name);
        let mut option_count = 0;
        // `credentials` cannot go with a secret.
        for key in provider
            .options
            .iter()
            .filter(|key| key.name != "credentials")
        {
            let value = key.choices.first().unwrap_or(&"https://a.test");
            text += &format!("{} = '{value}'\n", key.name);
            option_count += 1;
        }
        for key in provider.secrets {
            text += &format!("{}_env = 'S'\n", key.name);
        }

        let config = good(&[&text]);
        let DnsProvider::Hosted {
            options, secrets, ..
        } = &config.dns["x"].provider
        else {
            panic!("{text}")
        };
        assert_eq!(options.len(), option_count);
        assert_eq!(secrets.len(), provider.secrets.len());
    }
}

#[test]
fn a_heartbeat_needs_no_other_alert() {
    let config = good(&["[alert]\nheartbeat_env = 'PING'\ntimeout = '5s'"]);
    let alert = config.alert.unwrap();
    assert!(alert.heartbeat.is_some());
    assert!(alert.webhook.is_none());
}

#[test]
fn a_textfile_that_node_exporter_ignores_is_a_warning() {
    let ignored = good(&["[metrics]\ntextfile = 'metrics.txt'"]);
    says(&ignored.warnings[0], ".prom", "rename");

    let read = good(&["[metrics]\ntextfile = 'metrics.prom'"]);
    assert_eq!(read.warnings, []);
}
