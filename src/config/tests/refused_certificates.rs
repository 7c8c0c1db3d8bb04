//! One case for each rule of certificates and templates.

use super::*;

#[test]
fn names() {
    refuses(
        &[ACME, "[certificate.web]\n"],
        &[
            ("names = 'https://web.test/' #!", "URL", "\"web.test\""),
            (
                "names = [\n'a.test',\n'*.a.test', #!\n]",
                "wildcard",
                "dns = ",
            ),
            ("names = [] #!", "empty", "example.org"),
            ("nmaes = 'a.test' #!", "unknown key", "`names`"),
            ("domains = 'a.test' #!", "unknown key", "`names`"),
        ],
    );

    refuses(
        &[LOCAL],
        &[(
            "[certificate.web] #!\nusages = ['server', 'client']",
            "no `names`",
            "add names",
        )],
    );

    let names = |count| {
        let names: Vec<_> = (0..count).map(|n| format!("n{n}.test")).collect();
        format!("names = {names:?} #!\n")
    };
    refuses(
        &[LETS_ENCRYPT, "[certificate.web]\n"],
        &[
            (
                "names = '192.0.2.1' #!",
                "IP address",
                "profile = \"shortlived\"",
            ),
            (&names(101), "takes 100", "split"),
            (&(names(26) + "profile = 'tlsserver'"), "takes 25", "split"),
            (&names(1001), "more than 1000", "shorten"),
        ],
    );
}

#[test]
fn references() {
    refuses(
        &[ACME, DNS, WEB],
        &[
            ("issuer = 'cb' #!", "unknown issuer `cb`", "`ca`"),
            (
                "issuer = 'letsencrypt' #!",
                "unknown issuer",
                "accept_terms = true",
            ),
            ("issuer = [] #!", "empty", "name an issuer"),
            ("services = 'ngnix' #!", "unknown service", "`nginx`"),
            ("services = 'exim' #!", "unknown service", "[service.exim]"),
            ("dns = 'zones' #!", "unknown dns section", "`zone`"),
            (
                "template = 'site' #!",
                "unknown template",
                "[template.site]",
            ),
        ],
    );

    let unnamed = "[certificate.web] #!\nnames = 'a.test'";
    refuses(
        &[],
        &[(unnamed, "none is declared", "[issuer.letsencrypt]")],
    );

    refuses(
        &[ACME, LOCAL],
        &[(unnamed, "several are declared", "ca, own")],
    );

    refuses(
        &[ACME, LOCAL, WEB],
        &[("issuer = ['ca', 'own'] #!", "stand in", "only ACME")],
    );
}

#[test]
fn values_of_a_certificate() {
    refuses(
        &[ACME, WEB],
        &[
            ("key_type = 'rsa2048' #!", "`rsa2048`", "`rsa-2048`"),
            ("renew_before = 30 #!", "a duration", "\"30d\""),
            ("renew_before = '30' #!", "not a duration", "\"30d\""),
            ("renew_before = '5M' #!", "minutes or months", "`m`"),
            ("renew_before = '0s' #!", "zero", "longer"),
            ("renew_before = '101y' #!", "100 years", "shorter"),
            ("group = 'root:ssl' #!", "user or group", "separate keys"),
            ("verify = 'gopher://web.test' #!", "`gopher`", "smtp://"),
            (
                "verify = 'web.test:99999' #!",
                "not an address",
                "host:port",
            ),
            ("verify = 443 #!", "an address", "host:port"),
            ("challenge = 'dns-01' #!", "needs a DNS provider", "dns = "),
            (
                "webroots = { web.test = '/w' } #!",
                "needs quotes",
                "\"example.org\"",
            ),
        ],
    );

    refuses(
        &[LOCAL, WEB],
        &[
            ("subject = '/CN=x' #!", "`subject`", "CN=admin"),
            ("usages = 'clent' #!", "`clent`", "`client`"),
        ],
    );
}

#[test]
fn keys_that_would_do_nothing() {
    refuses(
        &[ACME, DNS, WEB],
        &[
            ("usages = 'client' #!", "only to a local issuer", "remove"),
            ("subject = 'CN=x' #!", "only to a local issuer", "remove"),
            (
                "verify = false\nverify_timeout = '5s' #!",
                "no effect with verify = false",
                "remove one",
            ),
            (
                "hook_timeout = '5s' #!",
                "only with `deploy_hook`",
                "add `deploy_hook`",
            ),
            ("dns = 'zone'\nwebroot = '/w' #!", "unused", "http-01"),
            (
                "webroots = { 'other.test' = '/w' } #!",
                "not one of",
                "`names`",
            ),
            ("before = 'stop' #!", "needs an `after`", "add `after`"),
            (
                "webroot = '/w'\nafter = 'start' #!",
                "unused",
                "`deploy_hook`",
            ),
        ],
    );

    refuses(
        &[LOCAL, WEB],
        &[
            ("webroot = '/w' #!", "local issuer", "remove"),
            ("profile = 'x' #!", "local issuer", "remove"),
        ],
    );
}

#[test]
fn outputs() {
    let output = "[[certificate.web.output]]\n";
    refuses(
        &["state_dir = '/state'\n", ACME, WEB, output],
        &[
            (
                "path = '/o/'  #!\nformat = 'key'",
                "not a folder",
                "file's name",
            ),
            ("path = '/o'\nformat = 'pem' #!", "`pem`", "fullchain"),
            (
                "path = '/o'\nformat = 'ca' #!",
                "roots of issuer `ca`",
                "`root_file`",
            ),
            (
                "path = '/o'\nformat = 'key'\npassword_file = 'p' #!",
                "pkcs12",
                "remove",
            ),
            (
                "path = '/o'\nformat = 'key'\nmode = 640 #!",
                "decimal",
                "\"0640\"",
            ),
            (
                "path = '/o'\nformat = 'key'\nmode = '0680' #!",
                "not a mode",
                "\"0640\"",
            ),
            (
                "path = '/o'\nformat = 'key'\nmode = '4755' #!",
                "at most 0777",
                "\"0640\"",
            ),
            (
                "path = '/x/../state/certs/web/k' #!\nformat = 'key'",
                "/state/certs",
                "outside",
            ),
            (
                "path = '/etc/ck/o'\nformat = 'key'\n\
                 [[certificate.web.output]]\npath = './x/../o' #!\nformat = 'cert'",
                "here and at /etc/ck/config.toml:8",
                "its own path",
            ),
        ],
    );

    refuses(
        &[ACME, WEB],
        &[(
            "[[certificate.web.output]] #!\npath = '/o'",
            "no `format`",
            "combined",
        )],
    );
}

#[test]
fn templates() {
    let users = "[certificate.a]\ntemplate = 't'\n[certificate.b]\ntemplate = 't'\n";
    refuses(
        &[ACME, users, "[template.t]\nnames = '{name}.test'\n"],
        &[
            ("key_type = 'dsa' #!", "`dsa`", "ecdsa-p256"),
            ("services = 'ngnix' #!", "unknown service", "`nginx`"),
            ("template = 't' #!", "in a template", "copy"),
        ],
    );

    let fixed_path = "[template.t]\nnames = 'a.test'\noutput = { path = '/o', format = 'key' }\n";
    let users = "[certificate.a]\ntemplate = 't'\n[certificate.b]\ntemplate = 't' #!";
    refuses(
        &[ACME, fixed_path],
        &[(users, "two outputs claim /o", "{name}")],
    );

    refuses(
        &[ACME, "[template.t]\nnames = '{name}'\n"],
        &[(
            "[certificate.'a..b']\ntemplate = 't' #!",
            "from the template, at /etc/ck/config.toml:5",
            "labels",
        )],
    );
}
