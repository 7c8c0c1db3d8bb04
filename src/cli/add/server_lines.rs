//! The lines that make a server use a certificate.

use std::path::Path;

use crate::config::Certificate;

/// For each of its services that is a known server; if none is, for the two most common.
pub fn for_certificate(certificate: &Certificate, folder: &Path) -> String {
    let [chain, key] = ["fullchain.pem", "privkey.pem"].map(|name| folder.join(name).display().to_string());
    let lines = |server: &str| for_server(server, certificate, &chain, &key);
    let mut text: String = certificate.services.iter().filter_map(|service| lines(&service.name)).collect();
    if text.is_empty() {
        text = ["nginx", "apache"].into_iter().filter_map(lines).collect();
    }
    format!("Certificate: {chain}\nKey:         {key}\n{text}")
}

fn for_server(server: &str, certificate: &Certificate, plain_chain: &str, plain_key: &str) -> Option<String> {
    let [chain, key] = [plain_chain, plain_key].map(|path| match path.contains([' ', ';', '#']) {
        true => format!("\"{path}\""),
        false => path.into(),
    });
    let (name, file) = (&certificate.name, certificate.file.display());
    let (place, lines) = match server {
        "nginx" => (
            "In nginx's server block".into(),
            format!("listen 443 ssl;\nssl_certificate {chain};\nssl_certificate_key {key};"),
        ),
        "apache" => (
            "In Apache's <VirtualHost *:443>".into(),
            format!("SSLEngine on\nSSLCertificateFile {chain}\nSSLCertificateKeyFile {key}"),
        ),
        "postfix" => ("In Postfix's main.cf".into(), format!("smtpd_tls_chain_files = {plain_key}, {plain_chain}")),
        "dovecot" => (
            "In Dovecot 2.3's config (in 2.4: ssl_server_cert_file and ssl_server_key_file, without the <)".into(),
            format!("ssl_cert = <{plain_chain}\nssl_key = <{plain_key}"),
        ),
        "postgresql" => (
            format!("With group = \"postgres\" in {file}, in postgresql.conf"),
            format!("ssl = on\nssl_cert_file = '{plain_chain}'\nssl_key_file = '{plain_key}'"),
        ),
        "haproxy" => (
            format!("HAProxy wants one file. For `bind :443 ssl crt /etc/haproxy/certs/{name}.pem`, add to {file}"),
            format!("output = [{{ path = \"/etc/haproxy/certs/{name}.pem\", format = \"combined\" }}]"),
        ),
        _ => return None,
    };
    Some(format!("\n{place}:\n\n    {}\n", lines.replace('\n', "\n    ")))
}
