//! OVH.
//!
//! Keys that were made by lego's instructions may add and delete records, but not list them. So the
//! ID of each new record is remembered, under its value.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::json;

use super::api::{Api, Body, items, json_body, successful_body, text, url_encode};
use super::{Call, Change, ChangeError};
use crate::model::text::hex;

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let zone = Zone::open(call).await?;
    let ours = zone.our_records().await?;

    match (call.change, ours) {
        (Change::Add, OurRecords::Ids(ids)) if !ids.is_empty() => {}
        (Change::Add, _) => zone.add_record().await?,
        (Change::Remove, OurRecords::Ids(ids)) => {
            for id in ids {
                zone.delete_record(&id).await?;
            }
        }
        (Change::Remove, OurRecords::CannotList) => {
            return Err(ChangeError::refused(
                "the record's ID is not known, and these keys lack the right GET /domain/zone/*",
            ));
        }
    }

    zone.refresh()
        .await
        .map_err(ChangeError::after_the_change)?;
    if call.change == Change::Remove {
        call.remember(call.record.value, Vec::new());
    }
    Ok(())
}

/// The records that hold our value.
enum OurRecords {
    Ids(Vec<String>),
    CannotList,
}

struct Zone<'a> {
    call: &'a Call<'a>,
    api: Api,
    url: String,
    /// Signatures need the time by OVH's clock.
    time: String,
}

impl<'a> Zone<'a> {
    async fn open(call: &'a Call<'a>) -> Result<Self, ChangeError> {
        let root = api_root(call.keys.optional("endpoint").unwrap_or("ovh-eu"));
        let api = call.api().await?;
        let time = text(&api.get(&format!("{root}/auth/time")).await?);

        Ok(Self {
            call,
            api,
            url: format!("{root}/domain/zone/{}", call.zone()),
            time,
        })
    }

    async fn our_records(&self) -> Result<OurRecords, ChangeError> {
        let remembered = self.call.recall(self.call.record.value);
        if !remembered.is_empty() {
            return Ok(OurRecords::Ids(remembered));
        }

        let path = format!("record?fieldType=TXT&subDomain={}", self.subdomain());
        let response = self.request(Method::GET, &path, "").await?;
        if response.status() == StatusCode::FORBIDDEN {
            return Ok(OurRecords::CannotList);
        }

        let listing = json_body(response)?;
        let mut ours = Vec::new();
        for id in items(&listing) {
            let id = text(id);
            let record = json_body(self.request(Method::GET, &record_path(&id), "").await?)?;
            if self.call.is_our_value(&text(&record["target"])) {
                ours.push(id);
            }
        }
        Ok(OurRecords::Ids(ours))
    }

    async fn add_record(&self) -> Result<(), ChangeError> {
        let value = self.call.record.value;
        let record = json!({
            "fieldType": "TXT",
            "subDomain": self.subdomain(),
            "target": value,
            "ttl": self.call.ttl,
        });

        let body = record.to_string();
        let added = json_body(self.request(Method::POST, "record", &body).await?)?;
        self.call.remember(value, vec![text(&added["id"])]);
        Ok(())
    }

    async fn delete_record(&self, id: &str) -> Result<(), ChangeError> {
        let response = self.request(Method::DELETE, &record_path(id), "").await?;
        if response.status() != StatusCode::NOT_FOUND {
            successful_body(response)?;
        }
        Ok(())
    }

    /// Has the name servers load the changes.
    async fn refresh(&self) -> Result<(), ChangeError> {
        json_body(self.request(Method::POST, "refresh", "").await?)?;
        Ok(())
    }

    /// It is empty for the zone's own name.
    fn subdomain(&self) -> &str {
        self.call.relative_name().trim_matches('@')
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        json: &str,
    ) -> Result<Response<Bytes>, ChangeError> {
        let keys = &self.call.keys;
        let consumer = keys.required("consumer_key")?;
        let secret = keys.required("application_secret")?;
        let url = format!("{}/{path}", self.url);
        let time = &self.time;

        let signed = format!("{secret}+{consumer}+{method}+{url}+{json}+{time}");
        let hash = hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, signed.as_bytes()).as_ref());
        let api = self
            .api
            .with_header("x-ovh-application", keys.required("application_key")?)
            .with_header("x-ovh-consumer", consumer)
            .with_header("x-ovh-timestamp", time)
            .with_header("x-ovh-signature", format!("$1${hash}"));
        api.request(method, &url, Body::Json(json.into())).await
    }
}

/// `endpoint` is a brand and a region, such as `ovh-eu` or `kimsufi-ca`.
fn api_root(endpoint: &str) -> String {
    match endpoint.split_once('-') {
        Some(("ovh", "us")) => "https://api.us.ovhcloud.com/1.0".into(),
        Some((brand, region)) => format!("https://{region}.api.{brand}.com/1.0"),
        None => endpoint.into(),
    }
}

fn record_path(id: &str) -> String {
    format!("record/{}", url_encode(id))
}
