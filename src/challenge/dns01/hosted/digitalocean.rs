//! DigitalOcean.

use serde_json::json;

use super::api::{Api, MAX_PAGES, items, text};
use super::{Call, ChangeError};

const DOMAINS: &str = "https://api.digitalocean.com/v2/domains";

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let token = call.keys.required("api_token")?;
    let api = call.api().await?.with_bearer(token);

    let records = format!("{DOMAINS}/{}/records", call.zone());
    let our_ids = find_our_records(call, &api, &records).await?;
    let new_record = json!({
        "type": "TXT",
        "name": call.relative_name(),
        "data": call.record.value,
        "ttl": call.ttl,
    });
    call.add_or_delete_records(&api, &records, &our_ids, &new_record)
        .await
}

async fn find_our_records(
    call: &Call<'_>,
    api: &Api,
    records: &str,
) -> Result<Vec<String>, ChangeError> {
    let fqdn = call.record.fqdn;
    let mut ids = Vec::new();

    for page in 1..=MAX_PAGES {
        let url = format!("{records}?type=TXT&name={fqdn}&per_page=200&page={page}");
        let listing = api.get(&url).await?;
        for record in items(&listing["domain_records"]) {
            if record["name"] == call.relative_name() && call.is_our_value(&text(&record["data"])) {
                ids.push(text(&record["id"]));
            }
        }

        if listing["links"]["pages"]["next"].is_null() {
            break;
        }
    }
    Ok(ids)
}
