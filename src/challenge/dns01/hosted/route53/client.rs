//! Signed requests to Route 53.

use std::fmt;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use reqsign_aws_v4::{Credential, IMDSv2CredentialProvider, RequestSigner};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error as SignError, HttpSend, OsEnv, ProvideCredential, SignRequest};

use super::xml::ErrorResponse;
use super::{Call, ChangeError, xml};
use crate::challenge::dns01::hosted::api::{Api, no_instance_identity};
use crate::model::text::hex;

/// The pause after a throttled request doubles from the first to the last of these.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(8);

pub struct Route53Client {
    api: Api,
    root: String,
    signer: RequestSigner,
    credential: Credential,
}

impl Route53Client {
    pub async fn new(call: &Call<'_>) -> Result<Self, ChangeError> {
        let keys = &call.keys;
        let api = call.api().await?;

        let credential = if keys.uses_instance_identity() {
            instance_credential(&api)
                .await
                .map_err(no_instance_identity)?
        } else {
            Credential {
                access_key_id: keys.required("access_key_id")?.into(),
                secret_access_key: keys.required("secret_access_key")?.into(),
                session_token: keys.optional("session_token").map(String::from),
                expires_in: None,
            }
        };

        let partition = Partition::of(keys.optional("region").unwrap_or_default());
        let endpoint = keys.optional("endpoint").unwrap_or(partition.endpoint);
        Ok(Self {
            api,
            root: format!("{}/2013-04-01", endpoint.trim_end_matches('/')),
            signer: RequestSigner::new("route53", partition.signing_region),
            credential,
        })
    }

    /// Asks again while it is throttled.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Response<Bytes>, ChangeError> {
        let request = self.sign(method, path, body).await?;

        let mut pause = FIRST_PAUSE;
        loop {
            let response = self.api.send(request.clone()).await?;
            if !is_throttled(&response) || pause > LAST_PAUSE {
                return Ok(response);
            }

            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    async fn sign(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Request<Bytes>, ChangeError> {
        let body_hash = hex(digest(&SHA256, body.as_bytes()).as_ref());
        let (mut head, body) = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.root))
            .header("content-type", "text/xml")
            .header("x-amz-content-sha256", body_hash)
            .body(Bytes::from(body))
            .map_err(ChangeError::refused)?
            .into_parts();

        let context = Context::new().with_crypto(AwsLc);
        self.signer
            .sign_request(&context, &mut head, Some(&self.credential), None)
            .await
            .map_err(|error| ChangeError::refused(error).context("the request cannot be signed"))?;
        Ok(Request::from_parts(head, body))
    }
}

/// Route 53 throttles with a 400, not with a 429.
fn is_throttled(response: &Response<Bytes>) -> bool {
    if response.status() != StatusCode::BAD_REQUEST {
        return false;
    }

    let refusal: ErrorResponse = xml::parse(response.body()).unwrap_or_default();
    matches!(
        refusal.error.code.as_str(),
        "Throttling" | "PriorRequestNotComplete"
    )
}

/// Route 53 is global: a region only tells which of AWS's three partitions is meant.
struct Partition {
    endpoint: &'static str,
    signing_region: &'static str,
}

impl Partition {
    fn of(region: &str) -> Self {
        if region.starts_with("cn-") {
            Self {
                endpoint: "https://route53.amazonaws.com.cn",
                signing_region: "cn-northwest-1",
            }
        } else if region.starts_with("us-gov-") {
            Self {
                endpoint: "https://route53.us-gov.amazonaws.com",
                signing_region: "us-gov-west-1",
            }
        } else {
            Self {
                endpoint: "https://route53.amazonaws.com",
                signing_region: "us-east-1",
            }
        }
    }
}

async fn instance_credential(api: &Api) -> Result<Credential, ChangeError> {
    let context = Context::new()
        .with_env(OsEnv)
        .with_http_send(MetadataClient(api.clone()));

    IMDSv2CredentialProvider::new()
        .provide_credential(&context)
        .await
        .map_err(ChangeError::refused)?
        .ok_or_else(|| ChangeError::refused("AWS_EC2_METADATA_DISABLED is set"))
}

/// Lets reqsign reach the instance's metadata service through our HTTP client.
struct MetadataClient(Api);

impl fmt::Debug for MetadataClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MetadataClient")
    }
}

impl HttpSend for MetadataClient {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, SignError> {
        let response = self.0.send(request).await;
        response.map_err(|error| SignError::unexpected(error.to_string()))
    }
}

/// Lets reqsign use our crypto library. Signature version 4 needs only SHA-256.
#[derive(Debug)]
struct AwsLc;

impl CryptoProvider for AwsLc {
    fn sha256(&self, input: &[u8]) -> Result<[u8; 32], SignError> {
        let hash = digest(&SHA256, input);
        hash.as_ref()
            .try_into()
            .map_err(|_| SignError::unexpected("SHA-256"))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32], SignError> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input);
        tag.as_ref()
            .try_into()
            .map_err(|_| SignError::unexpected("HMAC"))
    }

    fn sha1(&self, _input: &[u8]) -> Result<[u8; 20], SignError> {
        Err(SignError::unexpected("SHA-1 is not offered"))
    }

    fn hmac_sha1(&self, _key: &[u8], input: &[u8]) -> Result<[u8; 20], SignError> {
        self.sha1(input)
    }
}
