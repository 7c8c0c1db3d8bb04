//! Distinguished names, written as in RFC 4514.

use std::fmt;
use std::str::FromStr;

use x509_parser::x509::X509Name;
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::{Tag, tags};

use crate::model::Problem;
use crate::model::text::one_line;

/// Real names have under ten parts, and under 200 bytes.
const LIMIT: usize = 2048;
const EXAMPLE: &str = "write it as \"CN=admin,O=Example\"";

/// The parts as written, most specific first. A certificate holds them in reverse (RFC 4514, section 2.1).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(Vec<(&'static Attribute, String)>);

impl Subject {
    /// One common name, cut to fit.
    pub(super) fn common_name(name: &str) -> Self {
        Self(vec![(
            &COMMON_NAME,
            name.chars().take(COMMON_NAME.length).collect(),
        )])
    }

    pub(super) fn to_der(&self) -> Vec<u8> {
        yasna::construct_der(|writer| {
            writer.write_sequence(|name| {
                for (attribute, value) in self.0.iter().rev() {
                    let value = TaggedDerValue::from_tag_and_bytes(
                        attribute.string,
                        value.clone().into_bytes(),
                    );
                    name.next().write_set(|set| {
                        set.next().write_sequence(|pair| {
                            pair.next()
                                .write_oid(&ObjectIdentifier::from_slice(attribute.oid));
                            pair.next().write_tagged_der(&value);
                        });
                    });
                }
            });
        })
    }
}

impl FromStr for Subject {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.len() > LIMIT {
            return Err(Problem::from(format!(
                "the subject is longer than the limit of {LIMIT} bytes; shorten it"
            )));
        }
        if text.trim_start().starts_with('/') {
            return Err(Problem::from(format!(
                "this subject is in OpenSSL's old form, with slashes; {EXAMPLE}"
            )));
        }
        let mut parts = Vec::new();
        let mut rest = Some(text);
        while let Some(text) = rest {
            let Some((name, tail)) = text.split_once('=').filter(|(name, _)| !name.contains(','))
            else {
                return Err(Problem::from(format!(
                    "each part of a subject needs a `=`; {EXAMPLE}, and a comma in a value as `\\,`"
                )));
            };
            let attribute = Attribute::named(name.trim())?;
            let (value, tail) = take_value(tail)?;
            attribute.check(&value)?;
            parts.push((attribute, value));
            rest = tail;
        }
        Ok(Self(parts))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self
            .0
            .iter()
            .map(|(key, value)| format!("{}={}", key.names[0], escape(value)))
            .collect();
        f.write_str(&parts.join(","))
    }
}

/// A certificate's name in the spelling of `Subject`, made safe to print.
pub(super) fn spell(name: &X509Name<'_>) -> String {
    let spell_pair = |pair: &x509_parser::x509::AttributeTypeAndValue<'_>| {
        let oid: Vec<u64> = pair.attr_type().iter().into_iter().flatten().collect();
        let known = ATTRIBUTES.iter().find(|attribute| attribute.oid == oid);
        let key = known.map_or_else(
            || pair.attr_type().to_id_string(),
            |attribute| attribute.names[0].into(),
        );
        format!(
            "{key}={}",
            escape(&String::from_utf8_lossy(pair.attr_value().data))
        )
    };
    let mut parts: Vec<_> = name
        .iter()
        .map(|set| set.iter().map(spell_pair).collect::<Vec<_>>().join("+"))
        .collect();
    parts.reverse();
    one_line(&parts.join(","), LIMIT)
}

#[derive(Debug, PartialEq, Eq)]
struct Attribute {
    /// The first is the normal spelling.
    names: &'static [&'static str],
    oid: &'static [u64],
    string: Tag,
    /// In characters (RFC 5280, appendix A.1).
    length: usize,
}

const COMMON_NAME: Attribute = Attribute::new(
    &["CN", "commonName"],
    &[2, 5, 4, 3],
    tags::TAG_UTF8STRING,
    64,
);
const COUNTRY: Attribute = Attribute::new(
    &["C", "countryName"],
    &[2, 5, 4, 6],
    tags::TAG_PRINTABLESTRING,
    2,
);

static ATTRIBUTES: [Attribute; 15] = [
    COMMON_NAME,
    Attribute::new(
        &["OU", "organizationalUnitName"],
        &[2, 5, 4, 11],
        tags::TAG_UTF8STRING,
        64,
    ),
    Attribute::new(
        &["O", "organizationName"],
        &[2, 5, 4, 10],
        tags::TAG_UTF8STRING,
        64,
    ),
    Attribute::new(
        &["L", "localityName"],
        &[2, 5, 4, 7],
        tags::TAG_UTF8STRING,
        128,
    ),
    Attribute::new(
        &["ST", "S", "stateOrProvinceName"],
        &[2, 5, 4, 8],
        tags::TAG_UTF8STRING,
        128,
    ),
    COUNTRY,
    Attribute::new(
        &["DC", "domainComponent"],
        &[0, 9, 2342, 19_200_300, 100, 1, 25],
        tags::TAG_IA5STRING,
        63,
    ),
    Attribute::new(
        &["UID", "userId"],
        &[0, 9, 2342, 19_200_300, 100, 1, 1],
        tags::TAG_UTF8STRING,
        256,
    ),
    Attribute::new(
        &["STREET", "streetAddress"],
        &[2, 5, 4, 9],
        tags::TAG_UTF8STRING,
        128,
    ),
    Attribute::new(&["postalCode"], &[2, 5, 4, 17], tags::TAG_UTF8STRING, 40),
    Attribute::new(
        &["serialNumber"],
        &[2, 5, 4, 5],
        tags::TAG_PRINTABLESTRING,
        64,
    ),
    Attribute::new(
        &["emailAddress", "E", "email"],
        &[1, 2, 840, 113_549, 1, 9, 1],
        tags::TAG_IA5STRING,
        255,
    ),
    Attribute::new(&["title", "T"], &[2, 5, 4, 12], tags::TAG_UTF8STRING, 64),
    Attribute::new(
        &["GN", "givenName"],
        &[2, 5, 4, 42],
        tags::TAG_UTF8STRING,
        128,
    ),
    Attribute::new(&["SN", "surname"], &[2, 5, 4, 4], tags::TAG_UTF8STRING, 128),
];

impl Attribute {
    const fn new(
        names: &'static [&'static str],
        oid: &'static [u64],
        string: Tag,
        length: usize,
    ) -> Self {
        Self {
            names,
            oid,
            string,
            length,
        }
    }

    fn named(name: &str) -> Result<&'static Self, Problem> {
        ATTRIBUTES
            .iter()
            .find(|known| {
                known
                    .names
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(name))
            })
            .ok_or_else(|| {
                let known: Vec<_> = ATTRIBUTES
                    .iter()
                    .map(|attribute| attribute.names[0])
                    .collect();
                format!(
                    "\"{}\" is not an attribute of a subject; use one of {}",
                    one_line(name, 40),
                    known.join(", ")
                )
            })
            .map_err(Problem::from)
    }

    fn check(&self, value: &str) -> Result<(), Problem> {
        let name = self.names[0];
        let allowed = |c: char| match self.string {
            tags::TAG_PRINTABLESTRING => c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c),
            tags::TAG_IA5STRING => c.is_ascii() && !c.is_control(),
            _ => !c.is_control(),
        };
        if *self == COUNTRY
            && !(value.len() == 2 && value.bytes().all(|byte| byte.is_ascii_alphabetic()))
        {
            Err("the subject's C is not a country code; use two letters, as in C=DE".into())
        } else if value.is_empty() || value.chars().count() > self.length {
            Err(Problem::from(format!(
                "the subject's {name} is empty or too long; give it 1 to {} characters",
                self.length
            )))
        } else if let Some(c) = value.chars().find(|c| !allowed(*c)) {
            Err(Problem::from(format!(
                "the subject's {name} cannot hold {c:?}; leave it out"
            )))
        } else {
            Ok(())
        }
    }
}

/// One value without its escapes and stray spaces, and what follows its comma.
fn take_value(text: &str) -> Result<(String, Option<&str>), Problem> {
    let mut chars = text.trim_start().chars();
    let (mut value, mut meant, mut rest) = (Vec::new(), 0, None);
    while let Some(c) = chars.next() {
        match c {
            ',' => {
                rest = Some(chars.as_str());
                break;
            }
            '\\' => value.push(
                take_escape(&mut chars)
                    .ok_or("the subject has a stray `\\`; write one as `\\\\`")?,
            ),
            '+' | '"' | ';' => {
                return Err(Problem::from(format!(
                    "the subject has a bare `{c}`; in a value, write it as `\\{c}`"
                )));
            }
            '#' if value.is_empty() => {
                return Err("a value in the subject starts with `#`; write it as `\\#`".into());
            }
            c => value.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
        if !c.is_whitespace() {
            meant = value.len();
        }
    }
    value.truncate(meant);
    let value = String::from_utf8(value)
        .map_err(|_| "the subject's escapes are not UTF-8; write the letters as they are")?;
    Ok((value, rest))
}

fn take_escape(chars: &mut std::str::Chars<'_>) -> Option<u8> {
    match chars.next()? {
        c if "\\\"+,;<> #=".contains(c) => u8::try_from(c).ok(),
        high => u8::try_from(high.to_digit(16)? * 16 + chars.next()?.to_digit(16)?).ok(),
    }
}

/// RFC 4514, section 2.4.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in value.char_indices() {
        let at_an_end = index == 0 || index + c.len_utf8() == value.len();
        if "\\\"+,;<>".contains(c) || (c == ' ' && at_an_end) || (c == '#' && index == 0) {
            escaped.extend(['\\', c]);
        } else if c.is_whitespace() && at_an_end {
            escaped.extend(
                c.encode_utf8(&mut [0; 4])
                    .bytes()
                    .map(|byte| format!("\\{byte:02X}")),
            );
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_subject_are_equal() {
        for (written, normal) in [
            (" cn = admin , o=Example Ltd ", "CN=admin,O=Example Ltd"),
            (
                "commonName=M\\C3\\BCller\\2C J,s=Bayern",
                "CN=Müller\\, J,ST=Bayern",
            ),
            (
                "CN=\\ a=b\\  ,dc=example,DC=org",
                "CN=\\ a=b\\ ,DC=example,DC=org",
            ),
        ] {
            assert_eq!(written.parse::<Subject>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (written, cause) in [
            ("admin", "needs a `=`"),
            ("O=Example, Inc,C=US", "needs a `=`"),
            ("CN=a,", "needs a `=`"),
            ("/CN=admin/O=Example", "slashes"),
            ("XY=1", "not an attribute"),
            ("CN=", "empty"),
            ("C=Germany", "country code"),
            ("CN=a+OU=b", "bare `+`"),
            ("CN=a\\", "stray"),
            ("CN=a\\00", "cannot hold"),
            ("DC=ü", "cannot hold"),
        ] {
            let error = written.parse::<Subject>().unwrap_err();
            assert!(error.to_string().contains(cause), "{written}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_normal_spelling_is_stable(written in "cn=([a2ü =#<\u{a0}]|\\\\[ ,#+\\\\]|\\\\C2\\\\A0|,o=){1,8}") {
            if let Ok(subject) = written.parse::<Subject>() {
                prop_assert_eq!(subject.to_string().parse(), Ok(subject));
            }
        }
    }
}
