//! The `bind` lines of a running HAProxy.

use std::path::{Path, PathBuf};

use regex_lite::{Captures, Regex};

use super::bind::{Bind, BindHost};
use super::program::{Program, read_config};
use crate::config::Protocol;
use crate::os::procfs;
use crate::plan::delivery::search::Expected;

/// What may stand before the `@` of a TCP address.
const TCP_PREFIXES: [&str; 8] = [
    "ipv4", "ipv6", "tcp", "tcp4", "tcp6", "mptcp", "mptcp4", "mptcp6",
];

/// `None` if a part of its config cannot be read.
pub fn binds(program: &Program) -> Option<Vec<Bind>> {
    let after_options = program.command_line.iter().skip_while(|word| *word != "--");
    let named = program
        .values_of("-f")
        .chain(after_options.skip(1).map(String::as_str));

    let mut binds = Vec::new();
    for path in named {
        for file in files_at(program.path(Path::new(path)))? {
            let variable = |name: &str| procfs::variable(program.pid, name);
            binds.extend(parse(&read_config(&file)?, variable));
        }
    }
    Some(binds)
}

/// Of a folder, HAProxy reads the files that end in `.cfg`.
fn files_at(path: PathBuf) -> Option<Vec<PathBuf>> {
    if !path.is_dir() {
        return Some(vec![path]);
    }
    let files = path.read_dir().ok()?.flatten().map(|entry| entry.path());
    let is_config = |file: &PathBuf| file.extension().is_some_and(|ending| ending == "cfg");
    Some(files.filter(is_config).collect())
}

fn parse(config: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Bind> {
    let mut binds = Vec::new();
    for line in config.lines() {
        let code = line.split('#').next().unwrap_or_default();
        if code.split_whitespace().next() != Some("bind") {
            continue;
        }
        let words = shlex::split(&expand(code, &variable)).unwrap_or_default();
        let [_, addresses, options @ ..] = &words[..] else {
            continue;
        };

        let has = |option: &str| options.iter().any(|word| word == option);
        let expected = if has("ssl") && !has("accept-netscaler-cip") {
            Expected::Configured(Protocol::Tls)
        } else {
            Expected::NoTls
        };
        for address in addresses.split(',') {
            binds.extend(bind(address, expected, has("accept-proxy")));
        }
    }
    binds
}

/// Puts in `$NAME`, `${NAME}` and `${NAME-default}`. An unknown one stays as it is.
fn expand(line: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    if !line.contains('$') {
        return line.to_owned();
    }
    let Ok(reference) = Regex::new(r"\$(?:(\w+)|\{(\w+)(?:-([^}]*))?\})") else {
        return line.to_owned();
    };

    let value = |found: &Captures<'_>| {
        let name = found.get(1).or(found.get(2));
        let default = found.get(3).map_or(&found[0], |default| default.as_str());
        name.and_then(|name| variable(name.as_str()))
            .unwrap_or_else(|| default.to_owned())
    };
    reference.replace_all(line, value).into_owned()
}

fn bind(address: &str, expected: Expected, proxy_protocol: bool) -> Option<Bind> {
    let address = match address.split_once('@') {
        Some((prefix, rest)) if TCP_PREFIXES.contains(&prefix) => rest,
        Some(_) => return None,
        None => address,
    };
    let (host, ports) = address.rsplit_once(':')?;
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));

    Some(Bind {
        host: BindHost::parse(host),
        ports: first.parse().ok()?..=last.parse().ok()?,
        expected,
        proxy_protocol,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::ports::bind::expected_at;

    #[test]
    fn only_a_bind_with_ssl_is_asked() {
        let config = r#"
            frontend web
                bind :80,:::80
                bind *:443,:::443 ssl crt /etc/haproxy/crt/ alpn h2
                bind quic4@:8443 ssl crt /etc/haproxy/crt/
                bind ipv4@127.0.0.1:8000-8009 accept-proxy ssl crt a.pem
                bind "${ADDRESS}:${PORT-9443}" ssl crt a.pem
            listen through
                mode tcp
                bind 127.0.0.2:443 # ssl
                bind :8443
            .if defined(TLS)
                bind :7000 ssl crt a.pem
            .else
                bind :7000
            .endif
        "#;
        let binds = parse(config, |name| (name == "ADDRESS").then(|| "::1".into()));

        let tls = Expected::Configured(Protocol::Tls);
        for (socket, expected) in [
            ("0.0.0.0:80", (Expected::NoTls, false)),
            ("0.0.0.0:443", (tls, false)),
            ("[::]:443", (tls, false)),
            ("127.0.0.2:443", (Expected::NoTls, false)),
            ("0.0.0.0:8443", (Expected::NoTls, false)),
            ("127.0.0.1:8005", (tls, true)),
            ("[::1]:9443", (tls, false)),
            ("0.0.0.0:7000", (Expected::Doubtful, false)),
            ("0.0.0.0:1", (Expected::Doubtful, false)),
        ] {
            let found = expected_at(&binds, socket.parse().unwrap());
            assert_eq!(found, expected, "{socket}");
        }
    }
}
