//! When the CA wants a certificate renewed (ARI, RFC 9773).
//!
//! instant-acme's call for this needs an account, and fails without a `Retry-After`.

use std::time::Duration;

use instant_acme::RenewalInfo;
use time::OffsetDateTime;

use super::error::{AcmeError, parse_json};
use super::transport::{Transport, headers};
use crate::model::Timestamp;
use crate::model::order::{AriResponse, IssuerError, IssuerErrorKind, RateLimitScope};
use crate::model::text::one_line;

/// Renewal information is never worth a long wait.
const TIMEOUT: Duration = Duration::from_secs(10);

/// `None` if the CA offers no renewal information.
pub async fn fetch(
    transport: &Transport,
    ari_id: &str,
) -> Result<Option<AriResponse>, IssuerError> {
    match tokio::time::timeout(TIMEOUT, ask(transport, ari_id)).await {
        Ok(answer) => answer.map_err(|error| error.to_issuer_error(RateLimitScope::Request)),
        Err(_) => Err(IssuerError::new(
            IssuerErrorKind::TimedOut,
            "the CA gave no renewal information in time",
        )),
    }
}

async fn ask(transport: &Transport, ari_id: &str) -> Result<Option<AriResponse>, AcmeError> {
    let directory = transport.directory().await?;
    let Some(base) = &directory.renewal_info else {
        return Ok(None);
    };

    let url = format!("{}/{ari_id}", base.trim_end_matches('/'));
    let response = transport.get(&url).await?;
    let info: RenewalInfo = parse_json(response.body())?;

    Ok(Some(AriResponse {
        start: timestamp(info.suggested_window.start),
        end: timestamp(info.suggested_window.end),
        explanation_url: info.explanation_url.map(|url| one_line(&url, 500)),
        retry_after: headers::retry_after(response.headers()),
    }))
}

fn timestamp(time: OffsetDateTime) -> Timestamp {
    let fraction = Duration::from_millis(time.millisecond().into());
    Timestamp::from_seconds(time.unix_timestamp()) + fraction
}
