//! `web_server`, the forms of `verify`, and the commands around an order.

use super::*;
use crate::model::Reload;

const SERVED: &str = "web_server = 'nginx'\n";

fn first_method(config: &Config) -> Method<'_> {
    let web = &config.certificates["web"];
    web.challenge.method(&web.request.names[0])
}

#[test]
fn a_web_server_implies_the_webroot_and_one_reload() {
    let config = good(&[
        "state_dir = '/s'\n[http01]\nwebroot = '/www'\n",
        ACME,
        WEB,
        SERVED,
        "services = 'nginx'",
    ]);
    let web = &config.certificates["web"];
    assert_eq!(
        web.challenge.route(&web.request.names[0]),
        Some(Path::new("/s/webroot"))
    );
    assert_eq!(web.services, [config.services["nginx"].clone()]);

    let config = good(&[
        LOCAL,
        WEB,
        "web_server = 'Apache'\nverify_timeout = '1s'\n[service.apache]\ncommand = 'x'",
    ]);
    assert!(matches!(
        config.certificates["web"].services[0].reload,
        Reload::Command(_)
    ));
}

#[test]
fn a_certificates_own_way_to_answer_wins() {
    let config = good(&[ACME, WEB, SERVED, "webroot = '/www'"]);
    assert_eq!(first_method(&config), Method::Webroot(Path::new("/www")));
    assert!(!config.certificates["web"].challenge.is_routed);

    let template = "[template.t]\nwebroot = '/www'\n";
    let config = good(&[ACME, template, WEB, "template = 't'\n", SERVED]);
    assert!(config.certificates["web"].challenge.is_routed);

    let config = good(&[ACME, template, WEB, "template = 't'\nhttp_command = 'put'"]);
    assert!(matches!(first_method(&config), Method::HttpCommand(_)));

    let config = good(&[ACME, DNS, WEB, SERVED, "dns = 'zone'"]);
    assert!(matches!(first_method(&config), Method::Dns(_)));
}

#[test]
fn an_address_belongs_to_the_service_that_lists_it() {
    let config = good(&[
        ACME,
        "[service.postfix]\n",
        "verify = ['smtp://localhost', { address = 'localhost:465', name = 'other.test' }]\n",
        WEB,
        "services = ['postfix', 'dovecot']\n",
        "verify = ['smtp://localhost:25',\n",
        "{ address = '[::1]:993', name = 'WEB.test', proxy_protocol = true }]",
    ]);

    let [smtp, imaps] = &config.certificates["web"].verify[..] else {
        panic!("{config:?}");
    };
    assert_eq!(smtp.to_string(), "smtp://localhost:25");
    assert_eq!(smtp.services, ["postfix"]);
    assert!(!smtp.proxy_protocol);

    assert_eq!(imaps.to_string(), "[::1]:993 (as web.test)");
    assert_eq!(imaps.services, ["dovecot"]);
    assert!(imaps.proxy_protocol);
}

#[test]
fn either_order_hook_may_stand_alone() {
    let config = good(&["preflight = false\n", ACME, WEB, "after_order = 'close'"]);
    let challenge = &config.certificates["web"].challenge;

    assert!(!config.preflight);
    assert!(challenge.before_order.is_empty());
    assert_eq!(challenge.after_order.len(), 1);
}

#[test]
fn only_a_missing_section_counts_as_an_unknown_reference() {
    let rejected = bad(&[
        ACME,
        "[certificate.web]\nnames = 'a.test'\nservices = 'app' #!\napp = 1 #!\n",
    ]);
    let found: Vec<_> = rejected
        .problems
        .iter()
        .map(|problem| problem.is_unknown_reference_to("app"))
        .collect();
    assert_eq!(found, [true, false]);
}

#[test]
fn a_link_adds_outputs_to_its_certificate_if_there_is_one() {
    let link =
        "[link.web]\nfolder = '/old'\noutput = [{ path = '/old/key', format = 'key-pkcs1' }]\n";
    let web = &good(&[ACME, WEB, link]).certificates["web"];
    assert_eq!(web.linked_folder.as_deref(), Some(Path::new("/old")));
    assert_eq!(web.outputs[0].mode, 0o600);

    assert!(good(&[ACME, link]).certificates.is_empty());
}

#[test]
fn mistakes() {
    refuses(
        &[ACME, DNS, WEB],
        &[
            ("web_server = 'ngnix' #!", "not a known value", "`nginx`"),
            (
                "verify = { name = 'web.test' } #!",
                "no `address`",
                "add address",
            ),
            (
                "verify = { address = 'h:1', name = '*.test.org' } #!",
                "wildcard",
                "one name",
            ),
            (
                "verify = { address = 'h:1', name = 'other.test' } #!",
                "not for",
                "one of its names",
            ),
            (
                "webroot = '/www'\nhttp_command = 'put' #!",
                "cannot go with",
                "remove one",
            ),
            (
                "dns = 'zone'\nhttp_command = 'put' #!",
                "unused",
                "remove it",
            ),
            (
                "profile = 'a'\npreferred_profile = 'b' #!",
                "cannot go with",
                "remove one",
            ),
            ("pre_hook = 'open' #!", "unknown key", "`before_order`"),
        ],
    );
    refuses(
        &[LOCAL, WEB],
        &[("before_order = 'open' #!", "local issuer", "remove it")],
    );
}

#[test]
fn a_redirect_is_inherited_only_by_a_site_that_gets_tls() {
    let template = "[template.site]\nredirect = true\n";
    for (keys, expected) in [
        ("web_server = 'nginx'", Some(true)),
        ("web_server = 'nginx'\nredirect = false", Some(false)),
        ("web_server = 'nginx'\nchallenge_only = true", None),
        ("", None),
    ] {
        let config = good(&[ACME, template, WEB, "template = 'site'\n", keys]);
        assert_eq!(config.certificates["web"].redirect, expected, "{keys}");
    }

    let config = good(&[ACME, WEB, "web_server = 'nginx'"]);
    assert_eq!(config.certificates["web"].redirect, None);
}

#[test]
fn a_redirect_that_would_have_no_effect_is_refused() {
    refuses(
        &[ACME, WEB],
        &[
            ("redirect = true #!", "only with", "add `web_server`"),
            (
                "web_server = 'nginx'\nchallenge_only = true\nredirect = true #!",
                "cannot go with",
                "remove one",
            ),
            (
                "web_server = 'ngnix' #!\nredirect = true",
                "not a known value",
                "`nginx`",
            ),
        ],
    );
}
