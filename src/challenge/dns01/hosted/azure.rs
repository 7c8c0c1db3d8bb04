//! Azure DNS.

use std::env;

use serde_json::{Value, json};

use super::api::{Api, access_token, items, no_instance_identity, parse_json, text, url_encode};
use super::call::SetUpdate;
use super::{Call, ChangeError, Keys};

const METADATA_SERVICE: &str = "http://169.254.169.254";

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let cloud = Cloud::named(call.keys.optional("environment"));
    let api = call.api().await?;
    let login = if call.keys.uses_instance_identity() {
        log_in_as_instance(&api, &call.keys, &cloud).await?
    } else {
        log_in_with_secret(&api, &call.keys, &cloud).await?
    };
    let api = api.with_bearer(&access_token(&login, "access_token")?);

    let url = record_set_url(call, &cloud)?;
    let set = api.get_if_present(&url).await?;
    let properties = &set["properties"];

    // Another host may be changing the same set.
    let api = match set["etag"].as_str() {
        Some(etag) => api.with_header("if-match", etag),
        None => api.with_header("if-none-match", "*"),
    };

    let value = call.record.value;
    let present: Vec<_> = items(&properties["TXTRecords"]).cloned().collect();
    let is_ours = |record: &Value| items(&record["value"]).map(text).collect::<String>() == value;
    match call.update_set(&present, json!({ "value": [value] }), is_ours) {
        SetUpdate::Keep => Ok(()),
        SetUpdate::Delete => api.delete(&url).await,
        SetUpdate::Replace(records) => {
            let properties = json!({
                "TTL": properties["TTL"].as_u64().unwrap_or(call.ttl.into()),
                "metadata": properties["metadata"],
                "TXTRecords": records,
            });
            api.put(&url, &json!({ "properties": properties })).await
        }
    }
}

/// The addresses of one of Azure's separate clouds.
struct Cloud {
    login: &'static str,
    management: &'static str,
}

impl Cloud {
    fn named(environment: Option<&str>) -> Self {
        match environment {
            Some("china") => Self {
                login: "https://login.chinacloudapi.cn",
                management: "https://management.chinacloudapi.cn",
            },
            Some("usgovernment") => Self {
                login: "https://login.microsoftonline.us",
                management: "https://management.usgovcloudapi.net",
            },
            _ => Self {
                login: "https://login.microsoftonline.com",
                management: "https://management.azure.com",
            },
        }
    }
}

fn record_set_url(call: &Call<'_>, cloud: &Cloud) -> Result<String, ChangeError> {
    let management = cloud.management;
    let subscription = url_encode(call.keys.required("subscription_id")?);
    let group = url_encode(call.keys.required("resource_group")?);
    let zone = call.zone();
    let name = call.relative_name();

    Ok(format!(
        "{management}/subscriptions/{subscription}/resourceGroups/{group}\
         /providers/Microsoft.Network/dnsZones/{zone}/TXT/{name}?api-version=2018-05-01"
    ))
}

async fn log_in_as_instance(api: &Api, keys: &Keys, cloud: &Cloud) -> Result<Value, ChangeError> {
    let service = env::var("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or(METADATA_SERVICE.into());
    let mut url = format!(
        "{}/metadata/identity/oauth2/token?api-version=2018-02-01&resource={}",
        service.trim_end_matches('/'),
        url_encode(&format!("{}/", cloud.management))
    );

    // A machine can have several identities.
    if let Some(client_id) = keys.optional("client_id") {
        url += &format!("&client_id={}", url_encode(client_id));
    }

    let api = api.with_header("metadata", "true");
    api.get(&url).await.map_err(no_instance_identity)
}

async fn log_in_with_secret(api: &Api, keys: &Keys, cloud: &Cloud) -> Result<Value, ChangeError> {
    let scope = format!("{}/.default", cloud.management);
    let fields = [
        ("grant_type", "client_credentials"),
        ("client_id", keys.required("client_id")?),
        ("client_secret", keys.required("client_secret")?),
        ("scope", &scope),
    ];

    let tenant = url_encode(keys.required("tenant_id")?);
    let url = format!("{}/{tenant}/oauth2/v2.0/token", cloud.login);
    parse_json(&api.post_form(&url, &fields).await?)
}
