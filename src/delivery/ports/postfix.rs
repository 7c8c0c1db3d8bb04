//! The services in `master.cf` of a running Postfix. It takes a client that speaks before its turn
//! for a spammer, so nothing is guessed.

use std::path::Path;

use super::bind::{Bind, BindHost};
use super::program::{Program, read_config};
use crate::config::Protocol;
use crate::os::procfs;
use crate::plan::delivery::search::Expected;

const PORT_NAMES: [(&str, u16); 6] = [
    ("smtp", 25),
    ("smtps", 465),
    ("ssmtp", 465),
    ("submissions", 465),
    ("urd", 465),
    ("submission", 587),
];

/// `None` if its config cannot be read.
pub fn binds(program: &Program) -> Option<Vec<Bind>> {
    let folder = program.values_of("-c").last().map(str::to_owned);
    let folder = folder.or_else(|| procfs::variable(program.pid, "MAIL_CONFIG"));
    let folder = program.path(Path::new(folder.as_deref().unwrap_or("/etc/postfix")));

    let services = read_config(&folder.join("master.cf"))?;
    let settings = read_config(&folder.join("main.cf"))?;
    Some(parse(&services, &settings))
}

fn parse(services: &str, settings: &str) -> Vec<Bind> {
    let settings = logical_lines(settings);
    let services = logical_lines(services).into_iter();
    services.filter_map(|line| bind(&line, &settings)).collect()
}

/// A line that starts with a space goes on with the one before it.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        match lines.last_mut() {
            Some(last) if line.starts_with(char::is_whitespace) => last.push_str(line),
            _ => lines.push(line.to_owned()),
        }
    }
    lines
}

fn bind(service: &str, settings: &[String]) -> Option<Bind> {
    let words: Vec<&str> = service.split_whitespace().collect();
    let [address, "inet", _, _, _, _, _, daemon, ..] = words[..] else {
        return None;
    };

    // An option is `-o name=value` or `-o { name = value }`, and the last one counts.
    let options = service.split(" -o").flat_map(|part| part.split("\t-o"));
    let all: Vec<&str> = settings.iter().map(String::as_str).chain(options).collect();
    let value_of = |name: &str| all.iter().rev().find_map(|line| value(line, name));

    let is_wrapped = value_of("smtpd_tls_wrappermode").is_some_and(|mode| mode == "yes");
    let expected = match daemon {
        "smtpd" if is_wrapped => Expected::Likely(Protocol::ImplicitTls),
        "smtpd" | "postscreen" => Expected::Likely(Protocol::Smtp),
        _ => Expected::NoTls,
    };
    let upstream = value_of(&format!("{daemon}_upstream_proxy_protocol"));

    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) => (BindHost::parse(host), port),
        None => (BindHost::Unknown, address),
    };
    let named = PORT_NAMES.iter().find(|(name, _)| *name == port);
    let port = named.map(|(_, number)| *number).or(port.parse().ok())?;
    Some(Bind {
        host,
        ports: port..=port,
        expected,
        proxy_protocol: upstream.is_some_and(|protocol| protocol == "haproxy"),
    })
}

/// The first word of the value, in lower case, if the line sets `name`.
fn value(line: &str, name: &str) -> Option<String> {
    let (key, value) = line.split_once('=')?;
    if key.trim_matches([' ', '\t', '{']) != name {
        return None;
    }
    let word = value.split_whitespace().next().unwrap_or_default();
    Some(word.trim_end_matches('}').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::ports::bind::expected_at;

    #[test]
    fn each_service_is_asked_as_its_options_say() {
        let services = "\
            smtp inet n - y - 1 postscreen\n\
            smtpd pass - - y - - smtpd\n\
            submission inet n - y - - smtpd\n\
            #  -o smtpd_tls_wrappermode=yes\n\
            [::1]:2465 inet n - y - - smtpd\n\
            \t-o { smtpd_tls_wrappermode = YES }\n\
            \t-o smtpd_upstream_proxy_protocol=haproxy\n\
            127.0.0.1:9998 inet n n n - 0 spawn user=nobody argv=/bin/policy\n";
        let binds = parse(services, "postscreen_upstream_proxy_protocol = haproxy\n");

        let smtp = Expected::Likely(Protocol::Smtp);
        let wrapped = Expected::Likely(Protocol::ImplicitTls);
        for (socket, expected) in [
            ("0.0.0.0:25", (smtp, true)),
            ("127.0.0.1:587", (smtp, false)),
            ("[::1]:2465", (wrapped, true)),
            ("127.0.0.1:9998", (Expected::NoTls, false)),
        ] {
            let found = expected_at(&binds, socket.parse().unwrap());
            assert_eq!(found, expected, "{socket}");
        }
    }
}
