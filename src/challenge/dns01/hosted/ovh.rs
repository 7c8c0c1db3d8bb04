//! OVH. Keys made by lego's instructions may add and delete records, but not list them.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::{Value, json};

use super::super::additions::ChangeError;
use super::api::{Api, items, text};
use super::{Call, Change, api, escaped};

struct Zone<'a> {
    call: &'a Call<'a>,
    api: Api,
    url: String,
    /// By OVH's clock.
    time: String,
}

pub async fn change(call: &Call<'_>) -> Result<(), ChangeError> {
    let endpoint = call.keys.optional("endpoint").unwrap_or("ovh-eu".into());
    let root = match endpoint.split_once('-') {
        Some(("ovh", "us")) => "https://api.us.ovhcloud.com/1.0".into(),
        Some((brand, region)) => format!("https://{region}.api.{brand}.com/1.0"),
        None => endpoint,
    };
    let api = call.api().await?;
    let time = text(&api.get(&format!("{root}/auth/time")).await?);
    let (zone, value) = (
        Zone {
            call,
            api,
            url: format!("{root}/domain/zone/{}", call.zone()),
            time,
        },
        call.txt.value,
    );
    let name = call.relative_name().trim_matches('@');
    let ours = match Some(call.recall(value)).filter(|ids| !ids.is_empty()) {
        Some(ids) => Some(ids),
        None => zone.find(name).await?,
    };
    match (call.change, ours) {
        (Change::Add, Some(ids)) if !ids.is_empty() => {}
        (Change::Add, _) => {
            let record =
                json!({ "fieldType": "TXT", "subDomain": name, "target": value, "ttl": call.ttl });
            call.remember(
                value,
                vec![text(
                    &zone.json(Method::POST, "record", &record).await?["id"],
                )],
            );
        }
        (Change::Remove, None) => {
            return Err(ChangeError::Refused(
                "the record's ID is not known, and these keys lack the right GET /domain/zone/*"
                    .into(),
            ));
        }
        (Change::Remove, Some(ids)) => {
            for id in ids {
                let answer = zone
                    .ask(
                        Method::DELETE,
                        &format!("record/{}", escaped(&id)),
                        &Value::Null,
                    )
                    .await?;
                Some(answer)
                    .filter(|it| it.status() != StatusCode::NOT_FOUND)
                    .map(api::success)
                    .transpose()?;
            }
        }
    }
    // The record may be there by now.
    zone.json(Method::POST, "refresh", &Value::Null)
        .await
        .map_err(|error| error.reason().to_owned())?;
    if call.change == Change::Remove {
        call.remember(value, Vec::new());
    }
    Ok(())
}

impl Zone<'_> {
    /// The IDs of the records with our value. `None` without the right to list them.
    async fn find(&self, name: &str) -> Result<Option<Vec<String>>, ChangeError> {
        let listed = self
            .ask(
                Method::GET,
                &format!("record?fieldType=TXT&subDomain={name}"),
                &Value::Null,
            )
            .await?;
        if listed.status() == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        let mut ours = Vec::new();
        for id in items(&api::json(&api::success(listed)?)?)
            .map(text)
            .collect::<Vec<_>>()
        {
            let record = self
                .json(
                    Method::GET,
                    &format!("record/{}", escaped(&id)),
                    &Value::Null,
                )
                .await?;
            ours.extend(
                self.call
                    .is_our_value(&text(&record["target"]))
                    .then_some(id),
            );
        }
        Ok(Some(ours))
    }

    async fn json(&self, method: Method, path: &str, body: &Value) -> Result<Value, ChangeError> {
        api::json(&api::success(self.ask(method, path, body).await?)?)
    }

    async fn ask(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Response<Bytes>, ChangeError> {
        let (keys, url, time) = (&self.call.keys, format!("{}/{path}", self.url), &self.time);
        let (body, consumer) = (
            if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
            keys.required("consumer_key")?,
        );
        let signed = format!(
            "{}+{consumer}+{method}+{url}+{body}+{time}",
            keys.required("application_secret")?
        );
        let hash =
            crate::model::text::hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, signed.as_bytes()).as_ref());
        let api = self
            .api
            .with("x-ovh-application", keys.required("application_key")?)
            .with("x-ovh-consumer", consumer);
        let api = api
            .with("x-ovh-timestamp", time)
            .with("x-ovh-signature", format!("$1${hash}"));
        api.ask(method, &url, Some(("application/json", body)))
            .await
    }
}
