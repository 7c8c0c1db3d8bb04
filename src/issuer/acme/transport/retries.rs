//! Making a request again after a rejected nonce (RFC 8555, section 6.5), or another refusal that
//! passes at once.

use crate::issuer::acme::error::AcmeError;

/// Enough to outlast a CA that rejects half of all nonces.
const MAX_RETRIES: u32 = 39;

/// Counts how often one request has been made again.
#[derive(Default)]
pub struct Retries(u32);

impl Retries {
    pub fn should_retry<T>(&mut self, result: &Result<T, AcmeError>) -> bool {
        self.0 += 1;
        self.0 <= MAX_RETRIES && result.as_ref().is_err_and(AcmeError::is_transient)
    }
}

pub async fn with_retries<T, F>(mut request: impl FnMut() -> F) -> Result<T, AcmeError>
where
    F: Future<Output = Result<T, AcmeError>>,
{
    let mut retries = Retries::default();
    loop {
        let result = request().await;
        if !retries.should_retry(&result) {
            return result;
        }
    }
}
