//! The TXT record of dns-persist-01 (draft-ietf-acme-dns-persist), which lets one account validate a name for good.

use super::{Identifier, Timestamp};

pub const LABEL: &str = "_validation-persist";

/// As a line of a zone file.
pub fn zone_line(name: &Identifier, issuer: &str, account: &str) -> String {
    let policy = if name.is_wildcard() {
        "; policy=wildcard"
    } else {
        ""
    };
    let value = format!("{issuer}; accounturi={account}{policy}");
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03}"),
        _ => char::from(*byte).to_string(),
    };
    let strings = value
        .as_bytes()
        .chunks(255)
        .map(|part| format!("\"{}\"", part.iter().map(escape).collect::<String>()));
    format!(
        "{LABEL}.{}. IN TXT {}",
        name.base(),
        strings.collect::<Vec<_>>().join(" ")
    )
}

/// What one record grants.
pub struct Grant<'a> {
    pub issuer: &'a str,
    pub account: Option<&'a str>,
    pub covers_subdomains: bool,
    pub until: Option<Timestamp>,
}

impl<'a> Grant<'a> {
    pub fn parse(value: &'a str) -> Self {
        let parameter = |wanted: &str| {
            let mut parameters = value.split(';').skip(1).filter_map(|it| it.split_once('='));
            parameters
                .find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))
                .map(|(_, value)| value.trim())
        };
        Self {
            issuer: value
                .split(';')
                .next()
                .unwrap_or_default()
                .trim()
                .trim_end_matches('.'),
            account: parameter("accounturi"),
            covers_subdomains: parameter("policy")
                .is_some_and(|policy| policy.eq_ignore_ascii_case("wildcard")),
            until: parameter("persistUntil")
                .map(|end| Timestamp::from_seconds(end.parse().unwrap_or_default())),
        }
    }
}
