//! Gandi LiveDNS.

use serde_json::json;

use super::api::{items, text};
use super::call::SetUpdate;
use super::{Call, ChangeError};

const DOMAINS: &str = "https://api.gandi.net/v5/livedns/domains";

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let token = call.keys.required("personal_access_token")?;
    let api = call.api().await?.with_bearer(token);

    let name = call.relative_name();
    let url = format!("{DOMAINS}/{}/records/{name}/TXT", call.zone());
    let set = api.get_if_present(&url).await?;
    let present: Vec<_> = items(&set["rrset_values"]).map(text).collect();

    match call.update_quoted_set(&present) {
        SetUpdate::Keep => Ok(()),
        SetUpdate::Delete => api.delete(&url).await,
        SetUpdate::Replace(values) => {
            let ttl = set["rrset_ttl"].as_u64().unwrap_or(call.ttl.into());
            let new_set = json!({ "rrset_ttl": ttl, "rrset_values": values });
            api.put(&url, &new_set).await
        }
    }
}
