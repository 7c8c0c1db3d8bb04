//! GoDaddy.

use serde_json::{Value, json};

use super::api::{items, text};
use super::call::SetUpdate;
use super::{Call, ChangeError};

const DOMAINS: &str = "https://api.godaddy.com/v1/domains";

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let key = call.keys.required("api_key")?;
    let secret = call.keys.required("api_secret")?;
    let login = format!("sso-key {key}:{secret}");
    let api = call.api().await?.with_header("authorization", login);

    let name = call.relative_name();
    let url = format!("{DOMAINS}/{}/records/TXT/{name}", call.zone());
    let listing = api.get(&url).await?;
    let present: Vec<_> = items(&listing)
        .map(|record| json!({ "data": record["data"], "ttl": record["ttl"] }))
        .collect();

    let ours = json!({ "data": call.record.value, "ttl": call.ttl });
    let is_ours = |record: &Value| call.is_our_value(&text(&record["data"]));
    match call.update_set(&present, ours, is_ours) {
        SetUpdate::Keep => Ok(()),
        SetUpdate::Delete => api.delete(&url).await,
        SetUpdate::Replace(records) => api.put(&url, &records.into()).await,
    }
}
