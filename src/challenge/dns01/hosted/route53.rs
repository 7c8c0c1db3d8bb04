//! Amazon Route 53. It needs only the rights of certbot's documented policy, and uses ListResourceRecordSets if it may.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use quick_xml::escape::escape;
use reqsign_aws_v4::{Credential, IMDSv2CredentialProvider, RequestSigner};
use reqsign_core::{Context, HttpSend, OsEnv, ProvideCredential, SignRequest};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::super::additions::ChangeError;
use super::super::view::View;
use super::api::{Api, PAGES};
use super::{Call, api, escaped};
use crate::net::dns::is_within;

struct Service {
    api: Api,
    root: String,
    signer: RequestSigner,
    credential: Credential,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listing {
    hosted_zones: List<Zone>,
    resource_record_sets: List<RecordSet>,
    next_marker: Option<String>,
}

#[derive(Default, Deserialize)]
struct List<T> {
    #[serde(rename = "$value", default = "Vec::new")]
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Zone {
    id: String,
    name: String,
    config: ZoneConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ZoneConfig {
    private_zone: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RecordSet {
    name: String,
    r#type: String,
    #[serde(rename = "TTL")]
    ttl: Option<u32>,
    resource_records: List<Record>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Record {
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refusal {
    error: Code,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Code {
    code: String,
}

pub async fn change(call: &Call<'_>) -> Result<(), ChangeError> {
    let (service, fqdn) = (Service::new(call).await?, call.txt.fqdn);
    let zone = match call.keys.optional("hosted_zone_id") {
        Some(id) => id,
        None => service.find_zone(call).await?,
    };
    let sets = format!(
        "hostedzone/{}/rrset",
        escaped(zone.trim_start_matches("/hostedzone/"))
    );
    let listed = service
        .ask(
            Method::GET,
            &format!("{sets}?maxitems=1&name={fqdn}.&type=TXT"),
            String::new(),
        )
        .await?;
    if listed.status() == StatusCode::FORBIDDEN {
        return change_unseen(call, &service, &sets).await;
    }
    // The listing starts at that name, whatever is there.
    let mut listed = xml::<Listing>(&api::success(listed)?)?
        .resource_record_sets
        .items
        .into_iter();
    let set = listed.find(|set| {
        set.r#type == "TXT" && set.name.trim_end_matches('.').eq_ignore_ascii_case(fqdn)
    });
    let set = set.unwrap_or_default();
    let present: Vec<_> = set
        .resource_records
        .items
        .into_iter()
        .map(|record| record.value)
        .collect();
    let changes = match new_values(call, &present) {
        None => return Ok(()),
        Some(values) if values.is_empty() => [("DELETE", present)],
        Some(values) => [("UPSERT", values)],
    };
    service
        .submit(&sets, fqdn, set.ttl.unwrap_or(call.ttl), &changes)
        .await
}

/// Replaces exactly the set that is believed to be there, so that a wrong belief costs nobody's value.
/// It goes by what this process wrote, and then by DNS.
async fn change_unseen(call: &Call<'_>, service: &Service, sets: &str) -> Result<(), ChangeError> {
    let replace = async |present: Vec<String>, values: Vec<String>| {
        service
            .submit(
                sets,
                call.txt.fqdn,
                call.ttl,
                &[("DELETE", present), ("CREATE", values.clone())],
            )
            .await?;
        call.remember("values", values);
        Ok::<_, ChangeError>(())
    };
    let mut present = call.recall("values");
    if present.is_empty() && call.change == super::Change::Remove {
        present.push(quoted(call.txt.value));
    }
    let Some(values) = new_values(call, &present) else {
        return Ok(());
    };
    let refusal = match replace(present, values).await {
        Err(refusal @ ChangeError::Refused(_)) => refusal,
        result => return result,
    };
    let Ok(in_dns) = View::of(call.txt.dns)
        .await
        .resolver
        .txt(call.txt.fqdn)
        .await
    else {
        return Err(refusal);
    };
    let present: Vec<_> = in_dns.iter().map(|value| quoted(value)).collect();
    let Some(values) = new_values(call, &present) else {
        return Ok(());
    };
    let hint = |reason| {
        format!("{reason}; where the name has other values, allow route53:ListResourceRecordSets")
    };
    replace(present, values)
        .await
        .map_err(|error| error.map(hint))
}

fn new_values(call: &Call<'_>, present: &[String]) -> Option<Vec<String>> {
    call.apply(
        present,
        |value| call.is_our_value(value),
        quoted(call.txt.value),
    )
}

fn quoted(value: &str) -> String {
    format!("\"{value}\"")
}

impl Service {
    async fn new(call: &Call<'_>) -> Result<Self, ChangeError> {
        let (keys, api) = (&call.keys, call.api().await?);
        // Route 53 is global: a region only tells which of the three partitions is meant.
        let (host, region) = match keys.optional("region").unwrap_or_default() {
            region if region.starts_with("cn-") => ("route53.amazonaws.com.cn", "cn-northwest-1"),
            region if region.starts_with("us-gov-") => {
                ("route53.us-gov.amazonaws.com", "us-gov-west-1")
            }
            _ => ("route53.amazonaws.com", "us-east-1"),
        };
        let credential = if keys.uses_instance() {
            let context = Context::new()
                .with_env(OsEnv)
                .with_http_send(Metadata(api.clone()));
            let found = IMDSv2CredentialProvider::new()
                .provide_credential(&context)
                .await
                .map_err(|error| error.to_string());
            found
                .and_then(|it| it.ok_or("AWS_EC2_METADATA_DISABLED is set".into()))
                .map_err(|it| api::no_identity(it.into()))?
        } else {
            let (access_key_id, secret_access_key) = (
                keys.required("access_key_id")?,
                keys.required("secret_access_key")?,
            );
            Credential {
                access_key_id,
                secret_access_key,
                session_token: keys.optional("session_token"),
                expires_in: None,
            }
        };
        let root = format!(
            "{}/2013-04-01",
            keys.optional("endpoint")
                .unwrap_or(format!("https://{host}"))
                .trim_end_matches('/')
        );
        Ok(Self {
            api,
            root,
            signer: RequestSigner::new("route53", region),
            credential,
        })
    }

    async fn find_zone(&self, call: &Call<'_>) -> Result<String, ChangeError> {
        let (mut found, mut path) = (Vec::new(), "hostedzone".to_owned());
        for _ in 0..PAGES {
            let page: Listing = xml(&api::success(
                self.ask(Method::GET, &path, String::new()).await?,
            )?)?;
            let fits = |zone: &Zone| {
                !zone.config.private_zone && is_within(call.zone(), zone.name.trim_end_matches('.'))
            };
            found.extend(page.hosted_zones.items.into_iter().filter(fits));
            let Some(marker) = page.next_marker.filter(|marker| !marker.is_empty()) else {
                break;
            };
            path = format!("hostedzone?marker={}", escaped(&marker));
        }
        found
            .into_iter()
            .max_by_key(|zone| zone.name.len())
            .map(|zone| zone.id)
            .ok_or_else(|| call.no_zone())
    }

    /// An action without values is left out.
    async fn submit(
        &self,
        sets: &str,
        fqdn: &str,
        ttl: u32,
        changes: &[(&str, Vec<String>)],
    ) -> Result<(), ChangeError> {
        let record = |value: &String| {
            format!(
                "<ResourceRecord><Value>{}</Value></ResourceRecord>",
                escape(value)
            )
        };
        let change = |(action, values): &(&str, Vec<String>)| {
            format!(
                "<Change><Action>{action}</Action><ResourceRecordSet><Name>{fqdn}.</Name><Type>TXT</Type><TTL>{ttl}</TTL>\
                 <ResourceRecords>{}</ResourceRecords></ResourceRecordSet></Change>",
                values.iter().map(record).collect::<String>()
            )
        };
        let body = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?><ChangeResourceRecordSetsRequest \
             xmlns=\"https://route53.amazonaws.com/doc/2013-04-01/\"><ChangeBatch><Changes>{}</Changes></ChangeBatch>\
             </ChangeResourceRecordSetsRequest>",
            changes
                .iter()
                .filter(|(_, values)| !values.is_empty())
                .map(change)
                .collect::<String>()
        );
        api::success(self.ask(Method::POST, &format!("{sets}/"), body).await?).map(drop)
    }

    /// Route 53 throttles with a 400.
    async fn ask(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Response<Bytes>, ChangeError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.root));
        let request = request.header("content-type", "text/xml").header(
            "x-amz-content-sha256",
            crate::model::text::hex(digest(&SHA256, body.as_bytes()).as_ref()),
        );
        let (mut parts, ()) = request
            .body(())
            .map_err(|error| ChangeError::Refused(error.to_string()))?
            .into_parts();
        let signed = self
            .signer
            .sign_request(
                &Context::new().with_crypto(AwsLc),
                &mut parts,
                Some(&self.credential),
                None,
            )
            .await;
        signed.map_err(|error| {
            ChangeError::Refused(format!("the request cannot be signed: {error}"))
        })?;
        let (request, mut pause) = (
            Request::from_parts(parts, Bytes::from(body)),
            Duration::from_millis(500),
        );
        loop {
            let response = self.api.send(request.clone()).await?;
            let refusal = Some(response.body())
                .filter(|_| response.status() == StatusCode::BAD_REQUEST)
                .and_then(|it| xml::<Refusal>(it).ok());
            if !refusal.is_some_and(|it| {
                matches!(&*it.error.code, "Throttling" | "PriorRequestNotComplete")
            }) || pause.as_secs() > 8
            {
                return Ok(response);
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }
}

fn xml<T: DeserializeOwned>(body: &[u8]) -> Result<T, ChangeError> {
    quick_xml::de::from_reader(body)
        .map_err(|error| ChangeError::Failed(format!("its answer cannot be read: {error}")))
}

/// Signature version 4 needs only SHA-256.
#[derive(Debug)]
struct AwsLc;

impl reqsign_core::crypto::CryptoProvider for AwsLc {
    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        digest(&SHA256, input)
            .as_ref()
            .try_into()
            .map_err(|_| reqsign_core::Error::unexpected("SHA-256"))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input);
        tag.as_ref()
            .try_into()
            .map_err(|_| reqsign_core::Error::unexpected("HMAC"))
    }

    fn sha1(&self, _: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Err(reqsign_core::Error::unexpected("SHA-1 is not offered"))
    }

    fn hmac_sha1(&self, _: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        self.sha1(input)
    }
}

/// The way to the instance's metadata service.
struct Metadata(Api);

impl std::fmt::Debug for Metadata {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Metadata")
    }
}

impl HttpSend for Metadata {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.0
            .send(request)
            .await
            .map_err(|error| reqsign_core::Error::unexpected(error.reason().to_owned()))
    }
}
