//! Values that name a place on the network. None is looked up.

use std::net::{IpAddr, SocketAddr};

use http::Uri;

use crate::config::field::Field;
use crate::config::suggest::quote;
use crate::config::tree::Value;
use crate::config::{Protocol, VerifyTarget, suggest};
use crate::model::Identifier;

const DNS_PORT: u16 = 53;

const SCHEMES: [(&str, Protocol, u16); 12] = [
    ("tls", Protocol::Tls, 443),
    ("https", Protocol::Tls, 443),
    ("smtp", Protocol::Smtp, 25),
    ("imap", Protocol::Imap, 143),
    ("postgres", Protocol::Postgres, 5432),
    ("postgresql", Protocol::Postgres, 5432),
    ("mysql", Protocol::Mysql, 3306),
    ("mariadb", Protocol::Mysql, 3306),
    ("pop3", Protocol::Pop3, 110),
    ("ldap", Protocol::Ldap, 389),
    ("ftp", Protocol::Ftp, 21),
    ("xmpp", Protocol::Xmpp, 5222),
];

pub fn listen(field: Field) -> Option<SocketAddr> {
    let fix =
        "write an IP address and a port, such as \"127.0.0.1:8080\", \"0.0.0.0:80\" or \"[::]:80\"";
    if !matches!(field.value, Value::Text(_)) {
        return field.wrong_type("an address", fix);
    }
    let text = field.text()?;
    text.parse().ok().or_else(|| {
        field.fail(
            format!("{} is not an address to listen on", quote(&text)),
            fix,
        )
    })
}

pub fn resolver(field: Field) -> Option<SocketAddr> {
    let text = field.text()?;
    match host_and_port(&text, DNS_PORT) {
        Some((Identifier::Ip(address), port)) => Some(SocketAddr::new(address, port)),
        _ => field.fail(
            format!("{} is not a resolver's address", quote(&text)),
            "write an IP address with an optional port, such as \"10.0.0.53\" or \"[2001:db8::53]:5353\"",
        ),
    }
}

/// `host:port`.
pub fn name_server(field: Field) -> Option<String> {
    let text = field.text()?;
    match host_and_port(&text, DNS_PORT) {
        Some((Identifier::Ip(address), port)) => Some(SocketAddr::new(address, port).to_string()),
        Some((host, port)) => Some(format!("{host}:{port}")),
        None => field.fail(
            format!("{} is not a server's address", quote(&text)),
            "write a host with an optional port, such as \"10.0.0.53\" or \"ns1.example.org:5353\"",
        ),
    }
}

pub fn verify_target(field: Field) -> Option<VerifyTarget> {
    let fix =
        "write host:port, such as \"127.0.0.1:443\", \"[::1]:443\" or \"smtp://localhost:587\"";
    if !matches!(field.value, Value::Text(_)) {
        return field.wrong_type("an address", fix);
    }
    let text = field.text()?;
    let (scheme, rest) = text.split_once("://").unwrap_or(("tls", &text));
    let Some((_, protocol, port)) = SCHEMES
        .into_iter()
        .find(|(name, ..)| name.eq_ignore_ascii_case(scheme))
    else {
        let fix = "for STARTTLS, use smtp://, imap://, pop3://, postgres://, mysql://, ldap://, ftp:// or xmpp://; for a port that starts with TLS, write host:port alone";
        return field.fail(
            format!(
                "`verify` does not know the protocol {}",
                suggest::quote(scheme)
            ),
            fix,
        );
    };
    match host_and_port(rest.strip_suffix('/').unwrap_or(rest), port) {
        Some((host, port)) => Some(VerifyTarget::new(protocol, host.into(), port)),
        None => field.fail(
            format!("`{}` holds something that is not an address", field.key),
            fix,
        ),
    }
}

/// With its scheme and host in lower case, since the URL identifies the CA in stored records.
pub fn directory(field: Field) -> Option<String> {
    // RFC 8555, section 6.1.
    let uri = url(field, &["https"], "https://ca.example.org/acme/directory")?;
    let authority = uri.authority()?.as_str().to_ascii_lowercase();
    if authority.contains('@') {
        return field.fail(
            "a directory's URL cannot hold a user or password",
            "remove it; a CA that needs one uses `eab`",
        );
    }
    Some(format!(
        "https://{authority}{}",
        uri.path_and_query().map_or("/", |path| path.as_str())
    ))
}

pub fn etcd(field: Field) -> Option<String> {
    let uri = url(field, &["https", "http"], "https://10.0.0.1:2379")?;
    let (scheme, authority) = (uri.scheme_str()?.to_ascii_lowercase(), uri.authority()?);
    if authority.as_str().contains('@') || uri.path() != "/" {
        let fix =
            "write only the host and the port; a login goes into `username` and `password_file`";
        return field.fail("an address of etcd has no user, password or path", fix);
    }
    Some(format!("{scheme}://{authority}"))
}

pub fn proxy(field: Field) -> Option<String> {
    url(field, &["http"], "http://proxy.example.org:3128").and_then(|_| field.string())
}

pub fn webhook(field: Field) -> Option<String> {
    url(
        field,
        &["https", "http"],
        "https://chat.example.org/hooks/ID",
    )
    .and_then(|_| field.string())
}

/// The message never repeats the URL, which may hold a password.
fn url(field: Field, schemes: &[&str], example: &str) -> Option<Uri> {
    let is_good = |uri: &Uri| {
        let host = uri
            .authority()
            .and_then(|authority| authority.as_str().rsplit('@').next());
        uri.scheme_str().is_some_and(|scheme| {
            schemes
                .iter()
                .any(|known| known.eq_ignore_ascii_case(scheme))
        }) && host.and_then(|host| host_and_port(host, 443)).is_some()
    };
    field.text()?.parse().ok().filter(is_good).or_else(|| {
        let message = format!(
            "`{}` must be an {}:// URL",
            field.key,
            schemes.join(":// or ")
        );
        field.fail(message, format!("write it as \"{example}\""))
    })
}

fn host_and_port(text: &str, default_port: u16) -> Option<(Identifier, u16)> {
    let is_whole_host = text.ends_with(']') || text.parse::<IpAddr>().is_ok();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !is_whole_host => {
            (host, port.parse().ok().filter(|port| *port != 0)?)
        }
        _ => (text, default_port),
    };
    Some((
        host.parse()
            .ok()
            .filter(|host: &Identifier| !host.is_wildcard())?,
        port,
    ))
}

pub(super) fn identifier(field: Field) -> Option<Identifier> {
    let text = field.text()?;
    match text.parse::<Identifier>() {
        Ok(name) => Some(name),
        // A URL may hold a password.
        Err(error) if text.contains('@') => field.fail(error.reason, "write the host's name alone"),
        Err(error) => field.fail(format!("{}: {}", quote(&text), error.reason), error.fix),
    }
}
