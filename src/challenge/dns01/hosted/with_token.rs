//! Cloudflare, DigitalOcean, Gandi and GoDaddy.

use http::Method;
use serde_json::{Value, json};

use super::super::additions::ChangeError;
use super::api::{Api, PAGES, items, text};
use super::{Call, Change, escaped};

pub async fn cloudflare(call: &Call<'_>) -> Result<(), ChangeError> {
    const ZONES: &str = "https://api.cloudflare.com/client/v4/zones";
    let (keys, fqdn, api) = (&call.keys, call.txt.fqdn, call.api().await?);
    let api = match keys.optional("api_token") {
        Some(token) => api.with_bearer(&token),
        None => api
            .with("x-auth-email", keys.required("email")?)
            .with("x-auth-key", keys.required("api_key")?),
    };
    let mut zone = keys.optional("zone_id");
    let mut names = std::iter::successors(Some(call.zone()), |name| Some(name.split_once('.')?.1))
        .filter(|it| it.contains('.'));
    while let (None, Some(name)) = (&zone, names.next()) {
        let listed = api.get(&format!("{ZONES}?name={name}")).await?;
        // The same name may also wait as `pending` in another account.
        let named = items(&listed["result"]).filter(|zone| zone["name"] == name);
        zone = named
            .max_by_key(|zone| zone["status"] == "active")
            .map(|zone| text(&zone["id"]));
    }
    let records = format!(
        "{ZONES}/{}/dns_records",
        escaped(&zone.ok_or_else(|| call.no_zone())?)
    );
    let mut ours = Vec::new();
    for page in 1..=PAGES {
        let listed = api
            .get(&format!(
                "{records}?type=TXT&name={fqdn}&per_page=100&page={page}"
            ))
            .await?;
        ours.extend(
            items(&listed["result"])
                .filter(|it| call.is_our_value(&text(&it["content"])))
                .map(|it| text(&it["id"])),
        );
        if listed["result_info"]["total_pages"]
            .as_u64()
            .is_none_or(|last| last <= page as u64)
        {
            break;
        }
    }
    let record = json!({ "type": "TXT", "name": fqdn, "content": format!("\"{}\"", call.txt.value), "ttl": call.ttl });
    add_or_delete(call, &api, &records, &ours, &record).await
}

pub async fn digitalocean(call: &Call<'_>) -> Result<(), ChangeError> {
    let api = call
        .api()
        .await?
        .with_bearer(&call.keys.required("api_token")?);
    let (records, mut ours) = (
        format!(
            "https://api.digitalocean.com/v2/domains/{}/records",
            call.zone()
        ),
        Vec::new(),
    );
    for page in 1..=PAGES {
        let listed = api
            .get(&format!(
                "{records}?type=TXT&name={}&per_page=200&page={page}",
                call.txt.fqdn
            ))
            .await?;
        let is_ours = |it: &&Value| {
            it["name"] == call.relative_name() && call.is_our_value(&text(&it["data"]))
        };
        ours.extend(
            items(&listed["domain_records"])
                .filter(is_ours)
                .map(|it| text(&it["id"])),
        );
        if listed["links"]["pages"]["next"].is_null() {
            break;
        }
    }
    let record = json!({ "type": "TXT", "name": call.relative_name(), "data": call.txt.value, "ttl": call.ttl });
    add_or_delete(call, &api, &records, &ours, &record).await
}

pub async fn gandi(call: &Call<'_>) -> Result<(), ChangeError> {
    let api = call
        .api()
        .await?
        .with_bearer(&call.keys.required("personal_access_token")?);
    let url = format!(
        "https://api.gandi.net/v5/livedns/domains/{}/records/{}/TXT",
        call.zone(),
        call.relative_name()
    );
    let set = api.get_if_any(&url).await?;
    let present: Vec<_> = items(&set["rrset_values"]).map(text).collect();
    let ttl = set["rrset_ttl"].as_u64().unwrap_or(call.ttl.into());
    match call.apply(
        &present,
        |value| call.is_our_value(value),
        format!("\"{}\"", call.txt.value),
    ) {
        None => Ok(()),
        Some(values) if values.is_empty() => {
            api.json(Method::DELETE, &url, &Value::Null).await.map(drop)
        }
        Some(values) => api
            .json(
                Method::PUT,
                &url,
                &json!({ "rrset_ttl": ttl, "rrset_values": values }),
            )
            .await
            .map(drop),
    }
}

pub async fn godaddy(call: &Call<'_>) -> Result<(), ChangeError> {
    let login = format!(
        "sso-key {}:{}",
        call.keys.required("api_key")?,
        call.keys.required("api_secret")?
    );
    let api = call.api().await?.with("authorization", login);
    let url = format!(
        "https://api.godaddy.com/v1/domains/{}/records/TXT/{}",
        call.zone(),
        call.relative_name()
    );
    let present: Vec<_> = items(&api.get(&url).await?)
        .map(|it| json!({ "data": it["data"], "ttl": it["ttl"] }))
        .collect();
    match call.apply(
        &present,
        |it| call.is_our_value(&text(&it["data"])),
        json!({ "data": call.txt.value, "ttl": call.ttl }),
    ) {
        None => Ok(()),
        Some(records) if records.is_empty() => {
            api.json(Method::DELETE, &url, &Value::Null).await.map(drop)
        }
        Some(records) => api.json(Method::PUT, &url, &records.into()).await.map(drop),
    }
}

/// For an API in which each value is a record with an ID. `ours` are those that hold our value.
async fn add_or_delete(
    call: &Call<'_>,
    api: &Api,
    records: &str,
    ours: &[String],
    new: &Value,
) -> Result<(), ChangeError> {
    if call.change == Change::Add && ours.is_empty() {
        api.json(Method::POST, records, new).await?;
    }
    for id in ours.iter().filter(|_| call.change == Change::Remove) {
        api.json(
            Method::DELETE,
            &format!("{records}/{}", escaped(id)),
            &Value::Null,
        )
        .await?;
    }
    Ok(())
}
