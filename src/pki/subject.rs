//! Distinguished names, written as in RFC 4514.

use std::fmt;
use std::str::{Chars, FromStr};

use x509_parser::x509::{AttributeTypeAndValue, X509Name};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_IA5STRING, TAG_PRINTABLESTRING, TAG_UTF8STRING};
use yasna::{DERWriter, Tag};

use crate::model::Problem;
use crate::model::text::one_line;

/// Real names have under ten parts, and under 200 bytes.
const MAX_BYTES: usize = 2048;
const EXAMPLE: &str = "write it as \"CN=admin,O=Example\"";

/// The parts as written, most specific first. A certificate holds them in reverse (RFC 4514,
/// section 2.1).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    attribute: &'static Attribute,
    value: String,
}

/// Why a text is no subject. Every such mistake has a fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}; {fix}")]
pub struct SubjectError {
    pub what: String,
    pub fix: String,
}

impl SubjectError {
    fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            fix: fix.into(),
        }
    }
}

impl From<SubjectError> for Problem {
    fn from(error: SubjectError) -> Self {
        Self::new(error.what).with_fix(error.fix)
    }
}

impl Subject {
    /// One common name, cut to fit.
    pub(super) fn common_name(name: &str) -> Self {
        Self(vec![Part {
            attribute: &COMMON_NAME,
            value: name.chars().take(COMMON_NAME.max_chars).collect(),
        }])
    }

    pub(super) fn to_der(&self) -> Vec<u8> {
        yasna::construct_der(|writer| {
            writer.write_sequence(|name| {
                for part in self.0.iter().rev() {
                    name.next().write_set(|set| part.write_der(set.next()));
                }
            });
        })
    }
}

impl Part {
    fn write_der(&self, writer: DERWriter<'_>) {
        let oid = ObjectIdentifier::from_slice(self.attribute.oid);
        let bytes = self.value.clone().into_bytes();
        let value = TaggedDerValue::from_tag_and_bytes(self.attribute.string_type, bytes);

        writer.write_sequence(|pair| {
            pair.next().write_oid(&oid);
            pair.next().write_tagged_der(&value);
        });
    }
}

impl FromStr for Subject {
    type Err = SubjectError;

    fn from_str(text: &str) -> Result<Self, SubjectError> {
        if text.len() > MAX_BYTES {
            let what = format!("the subject is longer than the limit of {MAX_BYTES} bytes");
            return Err(SubjectError::new(what, "shorten it"));
        }
        if text.trim_start().starts_with('/') {
            let what = "this subject is in OpenSSL's old form, with slashes";
            return Err(SubjectError::new(what, EXAMPLE));
        }

        let mut parts = Vec::new();
        let mut unread = Some(text);
        while let Some(text) = unread {
            let (attribute, after_name) = take_attribute(text)?;
            let (value, after_comma) = take_value(after_name)?;
            attribute.check(&value)?;

            parts.push(Part { attribute, value });
            unread = after_comma;
        }
        Ok(Self(parts))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self
            .0
            .iter()
            .map(|part| format!("{}={}", part.attribute.name, escape(&part.value)))
            .collect();
        f.write_str(&parts.join(","))
    }
}

/// A certificate's name in the spelling of `Subject`, made safe to print.
pub(super) fn spell(name: &X509Name<'_>) -> String {
    let mut parts = Vec::new();
    for set in name.iter() {
        let pairs: Vec<String> = set.iter().map(spell_pair).collect();
        parts.push(pairs.join("+"));
    }

    parts.reverse();
    one_line(&parts.join(","), MAX_BYTES)
}

fn spell_pair(pair: &AttributeTypeAndValue<'_>) -> String {
    let oid: Vec<u64> = pair.attr_type().iter().into_iter().flatten().collect();
    let value = escape(&String::from_utf8_lossy(pair.attr_value().data));

    match ATTRIBUTES.iter().find(|attribute| attribute.oid == oid) {
        Some(attribute) => format!("{}={value}", attribute.name),
        None => format!("{}={value}", pair.attr_type().to_id_string()),
    }
}

/// The attribute before the next `=`, and what follows that.
fn take_attribute(text: &str) -> Result<(&'static Attribute, &str), SubjectError> {
    match text.split_once('=') {
        Some((name, rest)) if !name.contains(',') => Ok((Attribute::named(name.trim())?, rest)),
        _ => Err(SubjectError::new(
            "each part of a subject needs a `=`",
            format!("{EXAMPLE}, and a comma in a value as `\\,`"),
        )),
    }
}

/// One value without its escapes and stray spaces, and what follows its comma, if it has one.
fn take_value(text: &str) -> Result<(String, Option<&str>), SubjectError> {
    let mut chars = text.trim_start().chars();
    let mut value = Vec::new();
    let mut trimmed_length = 0;
    let mut after_comma = None;

    while let Some(c) = chars.next() {
        match c {
            ',' => {
                after_comma = Some(chars.as_str());
                break;
            }
            '\\' => {
                let byte = take_escape(&mut chars).ok_or_else(|| {
                    SubjectError::new("the subject has a stray `\\`", "write one as `\\\\`")
                })?;
                value.push(byte);
            }
            '+' | '"' | ';' => {
                return Err(SubjectError::new(
                    format!("the subject has a bare `{c}`"),
                    format!("in a value, write it as `\\{c}`"),
                ));
            }
            '#' if value.is_empty() => {
                return Err(SubjectError::new(
                    "a value in the subject starts with `#`",
                    "write it as `\\#`",
                ));
            }
            _ => value.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
        if !c.is_whitespace() {
            trimmed_length = value.len();
        }
    }

    value.truncate(trimmed_length);
    let value = String::from_utf8(value).map_err(|_| {
        SubjectError::new(
            "the subject's escapes are not UTF-8",
            "write the letters as they are",
        )
    })?;
    Ok((value, after_comma))
}

/// What follows a backslash: a special character, or a byte in two hex digits.
fn take_escape(chars: &mut Chars<'_>) -> Option<u8> {
    let first = chars.next()?;
    if "\\\"+,;<> #=".contains(first) {
        return u8::try_from(first).ok();
    }

    let high = first.to_digit(16)?;
    let low = chars.next()?.to_digit(16)?;
    u8::try_from(high * 16 + low).ok()
}

/// RFC 4514, section 2.4.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in value.char_indices() {
        let is_first = index == 0;
        let is_at_an_end = is_first || index + c.len_utf8() == value.len();

        if "\\\"+,;<>".contains(c) || (c == ' ' && is_at_an_end) || (c == '#' && is_first) {
            escaped.extend(['\\', c]);
        } else if c.is_whitespace() && is_at_an_end {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                escaped.push_str(&format!("\\{byte:02X}"));
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[derive(Debug, PartialEq, Eq)]
struct Attribute {
    /// The normal spelling.
    name: &'static str,
    aliases: &'static [&'static str],
    oid: &'static [u64],
    string_type: Tag,
    /// From RFC 5280, appendix A.1.
    max_chars: usize,
}

const COMMON_NAME: Attribute = Attribute::new("CN", &[2, 5, 4, 3], 64).alias(&["commonName"]);
const COUNTRY: Attribute = Attribute::new("C", &[2, 5, 4, 6], 2)
    .alias(&["countryName"])
    .encoded_as(TAG_PRINTABLESTRING);

static ATTRIBUTES: [Attribute; 15] = [
    COMMON_NAME,
    Attribute::new("OU", &[2, 5, 4, 11], 64).alias(&["organizationalUnitName"]),
    Attribute::new("O", &[2, 5, 4, 10], 64).alias(&["organizationName"]),
    Attribute::new("L", &[2, 5, 4, 7], 128).alias(&["localityName"]),
    Attribute::new("ST", &[2, 5, 4, 8], 128).alias(&["S", "stateOrProvinceName"]),
    COUNTRY,
    Attribute::new("DC", &[0, 9, 2342, 19_200_300, 100, 1, 25], 63)
        .alias(&["domainComponent"])
        .encoded_as(TAG_IA5STRING),
    Attribute::new("UID", &[0, 9, 2342, 19_200_300, 100, 1, 1], 256).alias(&["userId"]),
    Attribute::new("STREET", &[2, 5, 4, 9], 128).alias(&["streetAddress"]),
    Attribute::new("postalCode", &[2, 5, 4, 17], 40),
    Attribute::new("serialNumber", &[2, 5, 4, 5], 64).encoded_as(TAG_PRINTABLESTRING),
    Attribute::new("emailAddress", &[1, 2, 840, 113_549, 1, 9, 1], 255)
        .alias(&["E", "email"])
        .encoded_as(TAG_IA5STRING),
    Attribute::new("title", &[2, 5, 4, 12], 64).alias(&["T"]),
    Attribute::new("GN", &[2, 5, 4, 42], 128).alias(&["givenName"]),
    Attribute::new("SN", &[2, 5, 4, 4], 128).alias(&["surname"]),
];

impl Attribute {
    const fn new(name: &'static str, oid: &'static [u64], max_chars: usize) -> Self {
        Self {
            name,
            aliases: &[],
            oid,
            string_type: TAG_UTF8STRING,
            max_chars,
        }
    }

    const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn encoded_as(self, string_type: Tag) -> Self {
        Self {
            string_type,
            ..self
        }
    }

    fn named(name: &str) -> Result<&'static Self, SubjectError> {
        if let Some(attribute) = ATTRIBUTES.iter().find(|known| known.is_called(name)) {
            return Ok(attribute);
        }

        let name = one_line(name, 40);
        let known: Vec<&str> = ATTRIBUTES.iter().map(|known| known.name).collect();
        Err(SubjectError::new(
            format!("\"{name}\" is not an attribute of a subject"),
            format!("use one of {}", known.join(", ")),
        ))
    }

    fn is_called(&self, name: &str) -> bool {
        let mut spellings = self.aliases.iter().chain([&self.name]);
        spellings.any(|spelling| spelling.eq_ignore_ascii_case(name))
    }

    fn check(&self, value: &str) -> Result<(), SubjectError> {
        let name = self.name;

        if *self == COUNTRY && !is_country_code(value) {
            return Err(SubjectError::new(
                "the subject's C is not a country code",
                "use two letters, as in C=DE",
            ));
        }
        if value.is_empty() || value.chars().count() > self.max_chars {
            return Err(SubjectError::new(
                format!("the subject's {name} is empty or too long"),
                format!("give it 1 to {} characters", self.max_chars),
            ));
        }
        if let Some(c) = value.chars().find(|c| !self.can_hold(*c)) {
            return Err(SubjectError::new(
                format!("the subject's {name} cannot hold {c:?}"),
                "leave it out",
            ));
        }
        Ok(())
    }

    fn can_hold(&self, c: char) -> bool {
        match self.string_type {
            TAG_PRINTABLESTRING => c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c),
            TAG_IA5STRING => c.is_ascii() && !c.is_control(),
            _ => !c.is_control(),
        }
    }
}

fn is_country_code(value: &str) -> bool {
    value.len() == 2 && value.bytes().all(|byte| byte.is_ascii_alphabetic())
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
            ("a; b=1", "\"a; b\" is not an attribute"),
            ("CN=", "empty"),
            ("C=Germany", "country code"),
            ("CN=a+OU=b", "bare `+`"),
            ("CN=a\\", "stray"),
            ("CN=a\\00", "cannot hold"),
            ("DC=ü", "cannot hold"),
        ] {
            let error = written.parse::<Subject>().unwrap_err();
            assert!(error.what.contains(cause), "{written}: {error}");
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
        fn the_normal_spelling_is_stable(
            written in "cn=([a2ü =#<\u{a0}]|\\\\[ ,#+\\\\]|\\\\C2\\\\A0|,o=){1,8}"
        ) {
            if let Ok(subject) = written.parse::<Subject>() {
                prop_assert_eq!(subject.to_string().parse(), Ok(subject));
            }
        }
    }
}
