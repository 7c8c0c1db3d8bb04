//! Google Cloud DNS.

use dns_update::jwt::{ServiceAccount, create_jwt};
use http::Method;
use serde_json::{Value, json};

use super::super::additions::ChangeError;
use super::api::{Api, PAGES, items, text};
use super::{Call, Keys, api, escaped};
use crate::net::dns::is_within;

const DNS_SCOPE: &str = "https://www.googleapis.com/auth/ndev.clouddns.readwrite";
/// The only one that lets a token make another.
const PLATFORM_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub async fn change(call: &Call<'_>) -> Result<(), ChangeError> {
    let (keys, api) = (&call.keys, call.api().await?);
    let (mut token, project) = if keys.uses_instance() {
        of_instance(&api, keys).await?
    } else {
        of_key_file(&api, keys).await?
    };
    if let Some(other) = keys.optional("impersonate_service_account") {
        let url = format!(
            "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{}:generateAccessToken",
            escaped(&other).replace("%40", "@")
        );
        let answer = api
            .with_bearer(&token)
            .json(Method::POST, &url, &json!({ "scope": [DNS_SCOPE] }))
            .await?;
        token = api::access_token(&answer, "accessToken")?;
    }
    let (api, zones) = (
        api.with_bearer(&token),
        format!(
            "https://dns.googleapis.com/dns/v1/projects/{}/managedZones",
            escaped(&project)
        ),
    );
    let zone = match keys.optional("managed_zone") {
        Some(zone) => zone,
        None => find_zone(call, &api, &zones).await?,
    };
    let (zone, name) = (
        format!("{zones}/{}", escaped(&zone)),
        format!("{}.", call.txt.fqdn),
    );
    let listed = api
        .get(&format!("{zone}/rrsets?name={name}&type=TXT"))
        .await?;
    let old = items(&listed["rrsets"]).find(|set| set["name"] == *name && set["type"] == "TXT");
    let present: Vec<_> = old
        .into_iter()
        .flat_map(|set| items(&set["rrdatas"]))
        .map(text)
        .collect();
    let Some(values) = call.apply(
        &present,
        |value| call.is_our_value(value),
        format!("\"{}\"", call.txt.value),
    ) else {
        return Ok(());
    };
    let ttl = old
        .and_then(|set| set["ttl"].as_u64())
        .unwrap_or(call.ttl.into());
    let new = (!values.is_empty())
        .then(|| json!({ "name": name, "type": "TXT", "ttl": ttl, "rrdatas": values }));
    let change = json!({ "deletions": Vec::from_iter(old), "additions": Vec::from_iter(new) });
    api.json(Method::POST, &format!("{zone}/changes"), &change)
        .await
        .map(drop)
}

async fn find_zone(call: &Call<'_>, api: &Api, zones: &str) -> Result<String, ChangeError> {
    let (mut found, mut url) = (Vec::new(), zones.to_owned());
    for _ in 0..PAGES {
        let page = api.get(&url).await?;
        let public = items(&page["managedZones"]).filter(|zone| zone["visibility"] != "private");
        let named = public.map(|zone| {
            (
                text(&zone["dnsName"]).trim_end_matches('.').to_owned(),
                text(&zone["name"]),
            )
        });
        found.extend(named.filter(|(domain, _)| is_within(call.zone(), domain)));
        match page["nextPageToken"]
            .as_str()
            .filter(|token| !token.is_empty())
        {
            Some(token) => url = format!("{zones}?pageToken={}", escaped(token)),
            None => break,
        }
    }
    found
        .into_iter()
        .max_by_key(|(domain, _)| domain.len())
        .map(|(_, name)| name)
        .ok_or_else(|| call.no_zone())
}

/// A token, and the project.
async fn of_instance(api: &Api, keys: &Keys) -> Result<(String, String), ChangeError> {
    let host = std::env::var("GCE_METADATA_HOST").unwrap_or("169.254.169.254".into());
    let (api, root) = (
        api.with("metadata-flavor", "Google"),
        format!("http://{host}/computeMetadata/v1"),
    );
    let token = api
        .get(&format!("{root}/instance/service-accounts/default/token"))
        .await
        .map_err(api::no_identity)?;
    let project = match keys.optional("project_id") {
        Some(project) => project,
        None => {
            let answer = api::success(
                api.ask(Method::GET, &format!("{root}/project/project-id"), None)
                    .await?,
            )?;
            String::from_utf8_lossy(&answer).trim().into()
        }
    };
    Ok((api::access_token(&token, "access_token")?, project))
}

/// A parser's error would quote the key file, so none is shown.
async fn of_key_file(api: &Api, keys: &Keys) -> Result<(String, String), ChangeError> {
    let unfit = || {
        ChangeError::Refused("`service_account` is not a service account's JSON key file".into())
    };
    let file: Value =
        serde_json::from_str(&keys.required("service_account")?).map_err(|_| unfit())?;
    let project = keys
        .required("project_id")
        .or_else(|missing| file["project_id"].as_str().map(String::from).ok_or(missing))?;
    let account: ServiceAccount = serde_json::from_value(file).map_err(|_| unfit())?;
    let scope = if keys.optional("impersonate_service_account").is_some() {
        PLATFORM_SCOPE
    } else {
        DNS_SCOPE
    };
    let assertion = create_jwt(&account, scope).map_err(|_| unfit())?;
    let fields = [
        ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
        ("assertion", &assertion),
    ];
    let answer = api
        .form(&account.token_uri, &fields)
        .await
        .map_err(|error| error.map(|it| format!("the credentials gave no token: {it}")))?;
    Ok((
        api::access_token(&api::json(&answer)?, "access_token")?,
        project,
    ))
}
