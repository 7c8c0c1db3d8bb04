//! Names: of a certificate, and of what it is valid for.

use std::borrow::Borrow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};
use serde::{Deserialize, Serialize};

use super::Problem;
use super::text::one_line;

/// The limits of DNS, for a name that is written with dots (RFC 1035, section 2.3.4).
const MAX_DNS_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

/// Why a name was refused, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}; {fix}")]
pub struct NameError {
    pub reason: String,
    pub fix: String,
}

impl From<NameError> for Problem {
    fn from(error: NameError) -> Self {
        Self::new(error.reason).with_fix(error.fix)
    }
}

/// The operator's name for a certificate. It is safe as one path component, as a metric's label and
/// as an argument.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CertificateName(Arc<str>);

impl CertificateName {
    /// Leaves room in a 255-byte file name for `.toml` and a temporary file's affixes.
    pub const MAX_LENGTH: usize = 200;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for CertificateName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        let fix = "use ASCII letters, digits, `.`, `-` and `_`, as in `web` or `example.org`";

        if name.is_empty() || name.len() > Self::MAX_LENGTH {
            let reason = format!("a name needs 1 to {} characters", Self::MAX_LENGTH);
            return refuse(reason, fix);
        }
        if let Some(c) = name.chars().find(|c| !is_allowed(*c)) {
            let reason = format!("a name cannot contain {c:?}, since it becomes a folder's name");
            return refuse(reason, fix);
        }
        if name.starts_with(['.', '-']) {
            return refuse("a name cannot start with `.` or `-`", fix);
        }

        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for CertificateName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        name.parse()
    }
}

impl Borrow<str> for CertificateName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for CertificateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A certificate's issuances, counted from 1. Revision 0 is the placeholder, or nothing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Revision(pub u64);

impl Revision {
    pub const PLACEHOLDER: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a certificate is valid for, in its one normal spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Identifier {
    /// Lower-case ASCII with no trailing dot; may start with `*.`.
    Dns(String),
    Ip(IpAddr),
}

impl Identifier {
    pub fn is_wildcard(&self) -> bool {
        matches!(self, Self::Dns(name) if name.starts_with("*."))
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Ip(_))
    }

    /// The name without its `*.`: what a CA validates, and counts failures against.
    pub fn base(&self) -> String {
        match self {
            Self::Dns(name) => name.strip_prefix("*.").unwrap_or(name).to_owned(),
            Self::Ip(address) => address.to_string(),
        }
    }
}

impl FromStr for Identifier {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if is_plainly_normal(text) {
            return Ok(Self::Dns(text.into()));
        }
        normalise(text)
    }
}

impl TryFrom<String> for Identifier {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl From<Identifier> for String {
    fn from(identifier: Identifier) -> Self {
        match identifier {
            Identifier::Dns(name) => name,
            Identifier::Ip(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => f.pad(name),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// Whether it is a DNS name in its normal spelling. Nearly all are, and IDNA is slow to say so.
fn is_plainly_normal(text: &str) -> bool {
    let is_allowed = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_plain_label = |label: &[u8]| {
        matches!(label, [b'a'..=b'z', .., b'a'..=b'z' | b'0'..=b'9'])
            && label.len() <= MAX_LABEL_LENGTH
            && !label.starts_with(b"xn--")
            && label.iter().all(is_allowed)
    };

    let mut labels = text.as_bytes().split(|byte| *byte == b'.');
    text.len() <= MAX_DNS_NAME_LENGTH && labels.all(is_plain_label)
}

fn normalise(text: &str) -> Result<Identifier, NameError> {
    // Copying from a web page brings invisible characters along.
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    let text = text.trim_matches(is_blank);

    let in_brackets = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    if let Ok(address) = in_brackets.unwrap_or(text).parse() {
        return Ok(Identifier::Ip(address));
    }
    refuse_lookalikes(text)?;

    let host = text.strip_prefix("*.").unwrap_or(text);
    let wildcard = if host == text { "" } else { "*." };
    if host.contains('*') {
        return refuse(
            "`*` can only be the whole first label",
            "write it as `*.example.org`",
        );
    }

    let name = to_ascii(host).map(|host| format!("{wildcard}{host}"));
    let Some(name) = name.filter(|name| name.len() <= MAX_DNS_NAME_LENGTH) else {
        return refuse(
            "this is not a valid DNS name",
            "use labels of 1 to 63 letters, digits and inner hyphens, 253 characters in all",
        );
    };

    let last_label = name.rsplit('.').next().unwrap_or_default();
    if last_label.bytes().all(|byte| byte.is_ascii_digit()) {
        return refuse(
            "this is neither an IP address nor a DNS name",
            "write an address as `192.0.2.1`",
        );
    }
    Ok(Identifier::Dns(name))
}

/// A host's name in lower case and punycode, with no trailing dot.
fn to_ascii(host: &str) -> Option<String> {
    let ascii = Uts46::new().to_ascii(
        host.as_bytes(),
        AsciiDenyList::URL,
        Hyphens::CheckFirstLast,
        DnsLength::VerifyAllowRootDot,
    );
    let ascii = ascii.ok()?;

    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    if !ascii.chars().all(is_allowed) {
        return None;
    }
    Some(ascii.strip_suffix('.').unwrap_or(&ascii).to_owned())
}

/// Things that people write where a name belongs, each with its own advice.
fn refuse_lookalikes(text: &str) -> Result<(), NameError> {
    if text.is_empty() {
        return refuse(
            "a name cannot be empty",
            "remove it, or write one such as `example.org`",
        );
    }
    if text.contains('/') {
        return refuse("this is a URL, not a name", advise_host_alone(text));
    }
    if text.contains([',', ';']) || text.contains(char::is_whitespace) {
        return refuse(
            "this looks like several names in one string",
            "write a list: [\"example.org\", \"www.example.org\"]",
        );
    }
    if text.contains(':') {
        return refuse("a certificate's name has no port", advise_host_alone(text));
    }
    if text.contains('@') {
        return refuse(
            "this is a mail address, not a name",
            "write the host's name, such as `mail.example.org`",
        );
    }
    Ok(())
}

fn advise_host_alone(url: &str) -> String {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    let host = after_scheme
        .split(['/', ':', '?', '#'])
        .next()
        .unwrap_or_default();
    format!(
        "write the host alone: \"{}\"",
        one_line(host, MAX_DNS_NAME_LENGTH)
    )
}

fn refuse<T>(reason: impl Into<String>, fix: impl Into<String>) -> Result<T, NameError> {
    Err(NameError {
        reason: reason.into(),
        fix: fix.into(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_name_are_equal() {
        for (written, normal) in [
            (" WWW.Example.ORG. ", "www.example.org"),
            ("*.Bücher.example", "*.xn--bcher-kva.example"),
            ("bu\u{308}cher.example\u{a0}", "xn--bcher-kva.example"),
            ("[2001:DB8:0::1]", "2001:db8::1"),
        ] {
            assert_eq!(written.parse::<Identifier>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (written, cause) in [
            ("https://example.org/", "URL"),
            ("example.org:443", "port"),
            ("a.org, b.org", "several"),
            ("www.*.org", "first label"),
            ("a..org", "not a valid"),
            ("192.0.2.256", "neither"),
        ] {
            let error = written.parse::<Identifier>().unwrap_err();
            assert!(error.reason.contains(cause), "{written}: {error}");
        }
    }

    #[test]
    fn certificate_names_stay_inside_their_folder() {
        for name in ["", ".", "..", "../x", "a/b", "a\0", "-f", "a b"] {
            assert!(name.parse::<CertificateName>().is_err(), "{name:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 2000,
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_shortcut_agrees_with_idna(
            written in "(xn--|ab--)?[a-c0-9.-]{1,8}(a{60,64})?(\\.[a-c0-9]{1,3})?",
        ) {
            prop_assert_eq!(written.parse(), normalise(&written));
        }

        #[test]
        fn the_normal_spelling_is_stable(written in "(\\*\\.)?[a-cA-C0-9ßü。_.-]{1,12}") {
            if let Ok(name) = written.parse::<Identifier>() {
                prop_assert_eq!(name.to_string().parse(), Ok(name));
            }
        }
    }
}
