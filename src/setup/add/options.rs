//! What the operator asks `add` for.

use std::path::PathBuf;
use std::str::FromStr;

use crate::config::WebServer;
use crate::model::{CertificateName, Identifier, KeyType, NameError};

/// Each field is the command's flag of the same name, whose help explains it.
#[derive(Clone)]
pub struct AddOptions {
    /// `None` is `--all`.
    pub first_word: Option<NameOrDomain>,
    pub domains: Vec<Identifier>,
    pub web_server: Option<WebServer>,
    pub redirect: bool,
    pub issuer: Option<String>,
    pub accept_terms: bool,
    pub contact: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub webroot: Option<PathBuf>,
    pub dns: Option<String>,
    pub services: Vec<String>,
    pub verify: Vec<String>,
    pub template: Option<String>,
    pub key_type: Option<KeyType>,
    pub if_declared: IfDeclared,
    pub force: bool,
    pub dry_run: bool,
    pub wait: bool,
}

/// What becomes of an earlier declaration with other settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfDeclared {
    Refuse,
    Replace,
    Expand,
}

impl AddOptions {
    pub(super) fn name(&self) -> Option<&CertificateName> {
        match self.first_word.as_ref()? {
            NameOrDomain::Name(name)
            | NameOrDomain::Either(name, _)
            | NameOrDomain::Domain(name, _) => Some(name),
        }
    }

    pub(super) fn is_for_all_sites(&self) -> bool {
        self.first_word.is_none()
    }
}

/// The first word after `add`. People type a domain there as often as a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameOrDomain {
    Name(CertificateName),
    /// A name that looks like a domain. It is the domain too, if there is no other.
    Either(CertificateName, Identifier),
    /// A domain that cannot be a name, such as a wildcard, with the name that is made from it.
    Domain(CertificateName, Identifier),
}

impl FromStr for NameOrDomain {
    type Err = NameError;

    fn from_str(word: &str) -> Result<Self, NameError> {
        let domain = word
            .parse::<Identifier>()
            .ok()
            .filter(|domain| domain.to_string().contains(['.', ':']));

        match (word.parse(), domain) {
            (Ok(name), None) => Ok(Self::Name(name)),
            (Ok(name), Some(domain)) => Ok(Self::Either(name, domain)),
            (Err(_), Some(domain)) => {
                let name = domain
                    .to_string()
                    .replace('*', "wildcard")
                    .replace(':', "_");
                Ok(Self::Domain(name.parse()?, domain))
            }
            (Err(error), None) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_word_is_a_name_a_domain_or_either() {
        let name = |text: &str| text.parse().unwrap();
        let domain = |text: &str| text.parse().unwrap();
        let cases = [
            ("web", NameOrDomain::Name(name("web"))),
            (
                "a.test",
                NameOrDomain::Either(name("a.test"), domain("a.test")),
            ),
            (
                "*.a.test",
                NameOrDomain::Domain(name("wildcard.a.test"), domain("*.a.test")),
            ),
        ];

        for (word, expected) in cases {
            assert_eq!(word.parse::<NameOrDomain>().unwrap(), expected);
        }
        assert!("a/b".parse::<NameOrDomain>().is_err());
    }
}
