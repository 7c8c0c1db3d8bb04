//! Azure DNS.

use http::Method;
use serde_json::{Value, json};

use super::super::additions::ChangeError;
use super::api::{Api, items, text};
use super::{Call, Keys, api, escaped};

pub async fn change(call: &Call<'_>) -> Result<(), ChangeError> {
    let (keys, api) = (&call.keys, call.api().await?);
    let (login, management) = match keys.optional("environment").as_deref() {
        Some("china") => (
            "https://login.chinacloudapi.cn",
            "https://management.chinacloudapi.cn",
        ),
        Some("usgovernment") => (
            "https://login.microsoftonline.us",
            "https://management.usgovcloudapi.net",
        ),
        _ => (
            "https://login.microsoftonline.com",
            "https://management.azure.com",
        ),
    };
    let api = api.with_bearer(&api::access_token(
        &log_in(&api, keys, login, management).await?,
        "access_token",
    )?);
    let (subscription, group) = (
        escaped(&keys.required("subscription_id")?),
        escaped(&keys.required("resource_group")?),
    );
    let url = format!(
        "{management}/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Network/dnsZones/{}/TXT/{}?api-version=2018-05-01",
        call.zone(),
        call.relative_name()
    );
    let set = api.get_if_any(&url).await?;
    let present: Vec<_> = items(&set["properties"]["TXTRecords"]).cloned().collect();
    let is_ours =
        |record: &Value| items(&record["value"]).map(text).collect::<String>() == call.txt.value;
    // Another host may be changing the same set.
    let api = set["etag"].as_str().map_or_else(
        || api.with("if-none-match", "*"),
        |etag| api.with("if-match", etag),
    );
    match call.apply(&present, is_ours, json!({ "value": [call.txt.value] })) {
        None => Ok(()),
        Some(records) if records.is_empty() => {
            api.json(Method::DELETE, &url, &Value::Null).await.map(drop)
        }
        Some(records) => {
            let (ttl, metadata) = (
                set["properties"]["TTL"].as_u64().unwrap_or(call.ttl.into()),
                &set["properties"]["metadata"],
            );
            let set = json!({ "properties": { "TTL": ttl, "metadata": metadata, "TXTRecords": records } });
            api.json(Method::PUT, &url, &set).await.map(drop)
        }
    }
}

async fn log_in(
    api: &Api,
    keys: &Keys,
    login: &str,
    management: &str,
) -> Result<Value, ChangeError> {
    if keys.uses_instance() {
        let host = std::env::var("AZURE_POD_IDENTITY_AUTHORITY_HOST")
            .unwrap_or("http://169.254.169.254".into());
        let (host, resource) = (
            host.trim_end_matches('/'),
            escaped(&format!("{management}/")),
        );
        let identity = keys
            .optional("client_id")
            .map(|id| format!("&client_id={}", escaped(&id)))
            .unwrap_or_default();
        let url = format!(
            "{host}/metadata/identity/oauth2/token?api-version=2018-02-01&resource={resource}{identity}"
        );
        return api
            .with("metadata", "true")
            .get(&url)
            .await
            .map_err(api::no_identity);
    }
    let (id, secret, scope) = (
        keys.required("client_id")?,
        keys.required("client_secret")?,
        format!("{management}/.default"),
    );
    let fields = [
        ("grant_type", "client_credentials"),
        ("client_id", &id),
        ("client_secret", &secret),
        ("scope", &scope),
    ];
    api::json(
        &api.form(
            &format!(
                "{login}/{}/oauth2/v2.0/token",
                escaped(&keys.required("tenant_id")?)
            ),
            &fields,
        )
        .await?,
    )
}
