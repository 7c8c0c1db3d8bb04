//! The lines for a site that another tool writes, as `attach --print` shows them.

use std::path::Path;
use std::slice;

use super::editor::{INDENT, enclosed, indented};
use super::wanted::Wanted;
use super::{apache, inspect, nginx, tree};
use crate::config::{Certificate, WebServer};

/// Behind a proxy that speaks HTTPS to the visitor, a redirect would loop.
const NGINX_REDIRECT: [&str; 3] = [
    "set $certkeeper_port $server_port;",
    "if ($http_x_forwarded_proto = https) { set $certkeeper_port proxy; }",
    "if ($certkeeper_port = 80) { return 301 https://$host$request_uri; }",
];
const APACHE_UNLESS_PROXIED: &str = "<If \"req_novary('X-Forwarded-Proto') != 'https'\">";

/// It works before the server is installed.
pub fn template_lines(
    certificate: &Certificate,
    server: WebServer,
    state_dir: &Path,
) -> Vec<String> {
    let wanted = Wanted::with_link(
        certificate,
        state_dir,
        inspect::state_link(certificate, state_dir),
    );
    let pair = slice::from_ref(&wanted.pair);
    let has_redirect = wanted.redirect == Some(true);
    let name = &wanted.name;

    let mut lines = Vec::new();
    match server {
        WebServer::Nginx => {
            lines.push(format!(
                "# In the server block for {name}, which listens on port 80"
            ));
            lines.extend(nginx::route_lines(&wanted.webroot));
            if has_redirect {
                lines.extend(NGINX_REDIRECT.map(String::from));
            }
            if wanted.has_tls {
                lines.push("listen 443 ssl;".into());
                lines.extend([nginx::PROTOCOLS, nginx::CIPHERS].map(String::from));
                lines.extend(nginx::pair_lines(pair));
            }
        }
        WebServer::Apache => {
            lines.push(format!("# In <VirtualHost *:80> for {name}"));
            lines.extend(apache::alias_route(&wanted.webroot, None));
            if has_redirect {
                let redirect = indented(INDENT, &apache::redirect_all());
                lines.extend(enclosed(APACHE_UNLESS_PROXIED, redirect, "</If>"));
            }
            if wanted.has_tls {
                lines.push(format!("# In <VirtualHost *:443> for {name}, with mod_ssl"));
                lines.push("SSLEngine on".into());
                lines.extend([apache::PROTOCOLS, apache::CIPHERS].map(String::from));
                lines.extend(apache::pair_lines(pair));
            }
        }
    }
    lines.iter().map(|line| tree::decoded(line)).collect()
}
