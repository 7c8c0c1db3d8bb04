//! Names: of a certificate, and of what it is valid for.

use std::borrow::Borrow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};
use serde::{Deserialize, Serialize};

/// Why a name was refused, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}; {fix}")]
pub struct NameError {
    pub reason: String,
    pub fix: String,
}

/// The operator's name for a certificate. It is safe as one path component, a metric label and an argument.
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
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        let fix = "use ASCII letters, digits, `.`, `-` and `_`, as in `web` or `example.org`";
        if name.is_empty() || name.len() > Self::MAX_LENGTH {
            return refuse(
                format!("a name needs 1 to {} characters", Self::MAX_LENGTH),
                fix,
            );
        }
        if let Some(c) = name.chars().find(|c| !allowed(*c)) {
            return refuse(
                format!("a name cannot contain {c:?}, since it becomes a folder's name"),
                fix,
            );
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
        if is_plain(text) {
            Ok(Self::Dns(text.into()))
        } else {
            Self::normalise(text)
        }
    }
}

impl Identifier {
    fn normalise(text: &str) -> Result<Self, NameError> {
        let text =
            text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        if let Ok(address) = bare.parse() {
            return Ok(Self::Ip(address));
        }
        refuse_lookalikes(text)?;
        let (star, host) = text
            .strip_prefix("*.")
            .map_or(("", text), |host| ("*.", host));
        if host.contains('*') {
            return refuse(
                "`*` can only be the whole first label",
                "write it as `*.example.org`",
            );
        }
        let ascii = Uts46::new()
            .to_ascii(
                host.as_bytes(),
                AsciiDenyList::URL,
                Hyphens::CheckFirstLast,
                DnsLength::VerifyAllowRootDot,
            )
            .ok()
            .filter(|name| {
                name.bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b))
            });
        let Some(ascii) = ascii.filter(|name| star.len() + name.trim_end_matches('.').len() <= 253)
        else {
            return refuse(
                "this is not a valid DNS name",
                "use labels of 1 to 63 letters, digits and inner hyphens, 253 characters in all",
            );
        };
        let host = ascii.strip_suffix('.').unwrap_or(&ascii);
        if host
            .rsplit('.')
            .next()
            .is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()))
        {
            return refuse(
                "this is neither an IP address nor a DNS name",
                "write an address as `192.0.2.1`",
            );
        }
        Ok(Self::Dns(format!("{star}{host}")))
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

/// A DNS name that is plainly in its normal spelling. Nearly all are, and IDNA is slow to say so.
fn is_plain(text: &str) -> bool {
    let is_plain_label = |label: &[u8]| {
        matches!(label, [b'a'..=b'z', .., b'a'..=b'z' | b'0'..=b'9'])
            && label.len() <= 63
            && !label.starts_with(b"xn--")
            && label
                .iter()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253
        && text
            .as_bytes()
            .split(|byte| *byte == b'.')
            .all(is_plain_label)
}

/// Things that people write where a name belongs, each with its own advice.
fn refuse_lookalikes(text: &str) -> Result<(), NameError> {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = after_scheme
        .split(['/', ':', '?', '#'])
        .next()
        .unwrap_or_default();
    let host_only = || {
        format!(
            "write the host alone: \"{}\"",
            super::text::one_line(host, 253)
        )
    };
    if text.is_empty() {
        refuse(
            "a name cannot be empty",
            "remove it, or write one such as `example.org`",
        )
    } else if text.contains("://") || text.contains('/') {
        refuse("this is a URL, not a name", host_only())
    } else if text.contains([',', ';']) || text.contains(char::is_whitespace) {
        refuse(
            "this looks like several names in one string",
            "write a list: [\"example.org\", \"www.example.org\"]",
        )
    } else if text.contains(':') {
        refuse("a certificate's name has no port", host_only())
    } else if text.contains('@') {
        refuse(
            "this is a mail address, not a name",
            "write the host's name, such as `mail.example.org`",
        )
    } else {
        Ok(())
    }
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_shortcut_agrees_with_idna(written in "(xn--|ab--)?[a-c0-9.-]{1,8}(a{60,64})?(\\.[a-c0-9]{1,3})?") {
            prop_assert_eq!(written.parse(), Identifier::normalise(&written));
        }

        #[test]
        fn the_normal_spelling_is_stable(written in "(\\*\\.)?[a-cA-C0-9ßü。_.-]{1,12}") {
            if let Ok(name) = written.parse::<Identifier>() {
                prop_assert_eq!(name.to_string().parse(), Ok(name));
            }
        }
    }
}
