//! What a CA says about itself (RFC 8555, section 7.1.1).

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use super::error::{AcmeError, parse_json};
use super::{Acme, lenient};
use crate::model::order::IssuerError;
use crate::model::text::one_line;
use crate::model::{Identifier, Problem, Timestamp, persist};
use crate::net::http::HttpError;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub new_nonce: String,
    pub new_account: String,
    pub revoke_cert: Option<String>,
    pub key_change: Option<String>,
    pub renewal_info: Option<String>,
    #[serde(default)]
    pub meta: Meta,
    /// All of it, in the form that instant-acme accepts.
    #[serde(skip)]
    pub json: Bytes,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub caa_identities: Vec<String>,
    pub external_account_required: bool,
    pub profiles: BTreeMap<String, Value>,
}

/// The facts of a directory that checks need, safe to print.
#[derive(Clone, Debug)]
pub struct DirectoryInfo {
    pub caa_identities: Vec<String>,
    pub profiles: Vec<String>,
    pub needs_eab: bool,
    /// The CA's clock, from the answer's `Date`.
    pub time: Option<Timestamp>,
}

/// Why the CA's directory could not be read.
pub struct DirectoryError {
    pub error: IssuerError,
    pub problem: Problem,
    /// The CA's TLS certificate is outside its validity by this host's clock.
    pub is_out_of_date: bool,
}

impl Directory {
    pub fn parse(body: &[u8]) -> Result<Self, AcmeError> {
        let json = lenient::directory(&parse_json(body)?);
        let directory = Self::deserialize(&json).map_err(|_| AcmeError::unreadable(body))?;

        Ok(Self {
            json: json.to_string().into(),
            ..directory
        })
    }
}

impl Acme {
    /// Fetches the directory afresh, which needs no account and changes nothing.
    pub async fn read_directory(&self) -> Result<DirectoryInfo, DirectoryError> {
        let (directory, time) = self.transport.fetch_directory().await?;
        let meta = &directory.meta;

        Ok(DirectoryInfo {
            caa_identities: printable(&meta.caa_identities),
            profiles: printable(meta.profiles.keys()),
            needs_eab: meta.external_account_required,
            time,
        })
    }

    /// The DNS-PERSIST-01 record for a name. Makes the account if there is none.
    pub async fn persist_record(&self, name: &Identifier) -> Result<String, IssuerError> {
        let about = self.read_directory().await.map_err(|error| error.error)?;
        let Some(issuer) = about.caa_identities.first() else {
            return Err(IssuerError::local(
                "the CA's directory gives no `caaIdentities`, so its name for the record is \
                 unknown",
            ));
        };

        let session = self.session().await?;
        Ok(persist::zone_line(name, issuer, &session.url))
    }
}

impl From<AcmeError> for DirectoryError {
    fn from(error: AcmeError) -> Self {
        let is_out_of_date = matches!(
            error,
            AcmeError::Http {
                error: HttpError::CertificateOutOfDate(_),
                ..
            }
        );
        Self {
            error: error.clone().into(),
            problem: error.into(),
            is_out_of_date,
        }
    }
}

fn printable<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    names.into_iter().map(|name| one_line(name, 253)).collect()
}
