//! The lines that make a server use a certificate.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::command::{Console, printable};
use crate::config::Certificate;
use crate::config::draft::BaseConfig;
use crate::daemon::owner::invocation::{Invocation, saving};
use crate::model::CertificateName;
use crate::store::files::StateDir;

/// For a certificate that has no known server among its services.
const COMMON_SERVERS: [&str; 2] = ["nginx", "apache"];

/// What the lines refer to, ready to be printed.
struct Paths<'a> {
    name: &'a CertificateName,
    /// The file that declares the certificate.
    declaration: String,
    chain: String,
    key: String,
}

/// Lines for a config, and where they go.
struct Snippet {
    place: String,
    lines: Vec<String>,
}

pub(super) async fn print(invocation: &Invocation, base: &BaseConfig, certificate: &Certificate) {
    let folder = usable_folder(invocation, base)
        .await
        .join(certificate.name.as_str());
    let paths = Paths {
        name: &certificate.name,
        declaration: printable(certificate.file.display()),
        chain: printable(folder.join("fullchain.pem").display()),
        key: printable(folder.join("privkey.pem").display()),
    };

    let mut snippets: Vec<_> = certificate
        .services
        .iter()
        .filter_map(|service| snippet(&service.name, &paths))
        .collect();
    if snippets.is_empty() {
        snippets.extend(
            COMMON_SERVERS
                .iter()
                .filter_map(|server| snippet(server, &paths)),
        );
    }

    let mut text = format!(
        "\nCertificate: {}\nKey:         {}\n",
        paths.chain, paths.key
    );
    for Snippet { place, lines } in snippets {
        text += &format!("\n{place}:\n\n    {}\n", lines.join("\n    "));
    }
    invocation.console.print(&[text]);
    advise_on_reload(invocation.console, certificate);
}

fn advise_on_reload(console: &dyn Console, certificate: &Certificate) {
    let name = &certificate.name;
    if !certificate.services.is_empty() || !certificate.deploy_hooks.is_empty() {
        console.say(format!(
            "Once the server's config has these lines, reload it with: certkeeper deploy {name}"
        ));
        return;
    }

    console.say("Once the server's config has these lines, reload the server.");
    console.say(format!(
        "{name} has no service, so certkeeper reloads nothing after a renewal, except a running \
         nginx or Apache that names its files."
    ));
    console.say(
        "To change that, run the same command again with --replace and, for example, \
         --service nginx.",
    );
}

/// The folder of all certificates. nginx reads `$` as the start of a variable, even in quotes, and
/// has no escape for it. So a path with one gets a link beside the config.
async fn usable_folder(invocation: &Invocation, base: &BaseConfig) -> PathBuf {
    let folder = StateDir::new(&base.config.state_dir).certs();
    if !has_dollar(&folder) {
        return folder;
    }

    let link = base.beside("certs");
    if link.read_link().is_ok_and(|target| target == folder) {
        return link;
    }
    if try_to_link(invocation, &link, &folder).await {
        invocation.console.say(format!(
            "Created the link {}, since a server's config cannot have `$` in a path.",
            link.display()
        ));
        return link;
    }

    invocation.console.warning(
        "nginx cannot use a path that has `$` in it; make a link to this folder, and use the \
         link's path",
    );
    folder
}

async fn try_to_link(invocation: &Invocation, link: &Path, folder: &Path) -> bool {
    if has_dollar(link) || link.symlink_metadata().is_ok() {
        return false;
    }

    let registered = saving::register(invocation, vec![(link.into(), "config".into())]).await;
    registered.is_ok() && symlink(folder, link).is_ok()
}

fn has_dollar(path: &Path) -> bool {
    path.to_string_lossy().contains('$')
}

fn snippet(server: &str, paths: &Paths<'_>) -> Option<Snippet> {
    match server {
        "nginx" => Some(nginx(paths)),
        "apache" => Some(apache(paths)),
        "postfix" => Some(postfix(paths)),
        "dovecot" => Some(dovecot(paths)),
        "postgresql" => Some(postgresql(paths)),
        "haproxy" => Some(haproxy(paths)),
        _ => None,
    }
}

fn nginx(paths: &Paths<'_>) -> Snippet {
    Snippet {
        place: "In nginx's server block".into(),
        lines: vec![
            "listen 443 ssl;".into(),
            format!("ssl_certificate {};", double_quoted(&paths.chain)),
            format!("ssl_certificate_key {};", double_quoted(&paths.key)),
        ],
    }
}

fn apache(paths: &Paths<'_>) -> Snippet {
    Snippet {
        place: "In Apache's <VirtualHost *:443>".into(),
        lines: vec![
            "SSLEngine on".into(),
            format!("SSLCertificateFile {}", double_quoted(&paths.chain)),
            format!("SSLCertificateKeyFile {}", double_quoted(&paths.key)),
        ],
    }
}

fn postfix(Paths { chain, key, .. }: &Paths<'_>) -> Snippet {
    // Postfix has no quotes, and splits a list of files at spaces and commas.
    let lines = if chain.contains([' ', ',']) {
        vec![
            format!("smtpd_tls_cert_file = {chain}"),
            format!("smtpd_tls_key_file = {key}"),
        ]
    } else {
        vec![format!("smtpd_tls_chain_files = {key}, {chain}")]
    };

    Snippet {
        place: "In Postfix's main.cf".into(),
        lines,
    }
}

fn dovecot(Paths { chain, key, .. }: &Paths<'_>) -> Snippet {
    Snippet {
        place: "In Dovecot 2.3's config (in 2.4: ssl_server_cert_file and ssl_server_key_file, \
                without the <)"
            .into(),
        lines: vec![format!("ssl_cert = <{chain}"), format!("ssl_key = <{key}")],
    }
}

fn postgresql(paths: &Paths<'_>) -> Snippet {
    let declaration = &paths.declaration;
    Snippet {
        place: format!("With group = \"postgres\" in {declaration}, in postgresql.conf"),
        lines: vec![
            "ssl = on".into(),
            format!("ssl_cert_file = {}", single_quoted(&paths.chain)),
            format!("ssl_key_file = {}", single_quoted(&paths.key)),
        ],
    }
}

fn haproxy(paths: &Paths<'_>) -> Snippet {
    let combined = format!("/etc/haproxy/certs/{}.pem", paths.name);
    Snippet {
        place: format!(
            "HAProxy wants one file. For `bind :443 ssl crt {combined}`, add to {}",
            paths.declaration
        ),
        lines: vec![format!(
            "output = [{{ path = \"{combined}\", format = \"combined\" }}]"
        )],
    }
}

/// As nginx and Apache both read it. A plain path stays bare.
fn double_quoted(path: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    if path.chars().all(is_plain) {
        return path.into();
    }
    format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""))
}

/// As PostgreSQL reads it.
fn single_quoted(path: &str) -> String {
    format!("'{}'", path.replace('\\', "\\\\").replace('\'', "''"))
}
