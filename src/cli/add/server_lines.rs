//! The lines that make a server use a certificate.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::say;
use crate::cli::import::saving;
use crate::cli::{Invocation, output};
use crate::config::Certificate;
use crate::config::draft::Base;
use crate::store::files::StateDir;

/// For each of its services that is a known server; if none is, for the two most common.
pub(super) async fn print(certificate: &Certificate, base: &Base, invocation: &Invocation) {
    let folder = usable_folder(base, invocation)
        .await
        .join(certificate.name.as_str());
    let [chain, key] = ["fullchain.pem", "privkey.pem"]
        .map(|name| output::printable(&folder.join(name).to_string_lossy()));
    let lines = |server: &str| for_server(server, certificate, &chain, &key);
    let mut text: String = certificate
        .services
        .iter()
        .filter_map(|service| lines(&service.name))
        .collect();
    if text.is_empty() {
        text = ["nginx", "apache"].into_iter().filter_map(lines).collect();
    }
    output::print_lines([format!(
        "\nCertificate: {chain}\nKey:         {key}\n{text}"
    )]);

    let name = &certificate.name;
    if certificate.services.is_empty() && certificate.deploy_hooks.is_empty() {
        say("Once the server's config has these lines, reload the server.");
        say(&format!(
            "{name} has no service, so certkeeper reloads nothing after a renewal."
        ));
        say(
            "To change that, run the same command again with --replace and, for example, --service nginx.",
        );
    } else {
        say(&format!(
            "Once the server's config has these lines, reload it with: certkeeper deploy {name}"
        ));
    }
}

/// The folder of all certificates. nginx reads `$` as the start of a variable, even in quotes, and has no escape for
/// it. So a path with one gets a link beside the config.
async fn usable_folder(base: &Base, invocation: &Invocation) -> PathBuf {
    let (folder, link) = (
        StateDir::new(&base.config.state_dir).certs(),
        base.beside("certs"),
    );
    let has_dollar = |path: &PathBuf| path.to_string_lossy().contains('$');
    if !has_dollar(&folder) {
        return folder;
    }
    if link.read_link().is_ok_and(|target| target == folder) {
        return link;
    }
    if !has_dollar(&link) && link.symlink_metadata().is_err() {
        let entered = saving::register(
            vec![(link.clone(), "config".into())],
            Vec::new(),
            invocation,
        )
        .await;
        if entered.is_ok() && symlink(&folder, &link).is_ok() {
            say(&format!(
                "Created the link {}, since a server's config cannot have `$` in a path.",
                link.display()
            ));
            return link;
        }
    }
    output::warning(
        "nginx cannot use a path that has `$` in it; make a link to this folder, and use the link's path",
    );
    folder
}

fn for_server(server: &str, certificate: &Certificate, chain: &str, key: &str) -> Option<String> {
    let (name, file) = (
        &certificate.name,
        output::printable(&certificate.file.to_string_lossy()),
    );
    let quoted = |quote: fn(&str) -> String| (quote(chain), quote(key));
    let (place, lines) = match server {
        "nginx" => {
            let (chain, key) = quoted(double_quoted);
            (
                "In nginx's server block".into(),
                format!("listen 443 ssl;\nssl_certificate {chain};\nssl_certificate_key {key};"),
            )
        }
        "apache" => {
            let (chain, key) = quoted(double_quoted);
            (
                "In Apache's <VirtualHost *:443>".into(),
                format!("SSLEngine on\nSSLCertificateFile {chain}\nSSLCertificateKeyFile {key}"),
            )
        }
        // Postfix has no quotes, and splits this list at spaces and commas.
        "postfix" if chain.contains([' ', ',']) => {
            ("In Postfix's main.cf".into(), format!("smtpd_tls_cert_file = {chain}\nsmtpd_tls_key_file = {key}"))
        }
        "postfix" => ("In Postfix's main.cf".into(), format!("smtpd_tls_chain_files = {key}, {chain}")),
        "dovecot" => (
            "In Dovecot 2.3's config (in 2.4: ssl_server_cert_file and ssl_server_key_file, without the <)".into(),
            format!("ssl_cert = <{chain}\nssl_key = <{key}"),
        ),
        "postgresql" => {
            let (chain, key) = quoted(|path| format!("'{}'", path.replace('\\', "\\\\").replace('\'', "''")));
            (
                format!("With group = \"postgres\" in {file}, in postgresql.conf"),
                format!("ssl = on\nssl_cert_file = {chain}\nssl_key_file = {key}"),
            )
        }
        "haproxy" => (
            format!("HAProxy wants one file. For `bind :443 ssl crt /etc/haproxy/certs/{name}.pem`, add to {file}"),
            format!("output = [{{ path = \"/etc/haproxy/certs/{name}.pem\", format = \"combined\" }}]"),
        ),
        _ => return None,
    };
    Some(format!(
        "\n{place}:\n\n    {}\n",
        lines.replace('\n', "\n    ")
    ))
}

/// As nginx and Apache both read it. A plain path stays bare.
fn double_quoted(path: &str) -> String {
    match path
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        true => path.into(),
        false => format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"")),
    }
}
