//! The TXT record of dns-persist-01 (draft-ietf-acme-dns-persist), which lets one account validate
//! a name for good.

use super::{Identifier, Timestamp};

pub const LABEL: &str = "_validation-persist";

/// The most bytes that one string of a TXT record can hold.
const STRING_LIMIT: usize = 255;

/// The record for `name`, as a line of a zone file.
pub fn zone_line(name: &Identifier, issuer: &str, account: &str) -> String {
    let mut value = format!("{issuer}; accounturi={account}");
    if name.is_wildcard() {
        value.push_str("; policy=wildcard");
    }

    let strings: Vec<_> = value.as_bytes().chunks(STRING_LIMIT).map(quoted).collect();
    format!("{LABEL}.{}. IN TXT {}", name.base(), strings.join(" "))
}

fn quoted(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03}"),
        _ => char::from(*byte).to_string(),
    };
    let escaped: String = bytes.iter().map(escape).collect();
    format!("\"{escaped}\"")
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
        let (issuer, parameters) = value.split_once(';').unwrap_or((value, ""));
        let policy = parameter(parameters, "policy");
        let until = parameter(parameters, "persistUntil");

        Self {
            issuer: issuer.trim().trim_end_matches('.'),
            account: parameter(parameters, "accounturi"),
            covers_subdomains: policy.is_some_and(|policy| policy.eq_ignore_ascii_case("wildcard")),
            // An end that cannot be read counts as one that has passed.
            until: until.map(|end| Timestamp::from_seconds(end.parse().unwrap_or_default())),
        }
    }
}

fn parameter<'a>(parameters: &'a str, wanted: &str) -> Option<&'a str> {
    parameters
        .split(';')
        .filter_map(|parameter| parameter.split_once('='))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value.trim())
}
