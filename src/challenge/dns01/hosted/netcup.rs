//! netcup.

use http::Method;
use serde_json::{Value, json};

use super::super::additions::ChangeError;
use super::api::{Api, items, text};
use super::{Call, Change};

const ENDPOINT: &str = "https://ccp.netcup.net/run/webservice/servers/endpoint.php?JSON";
/// The status code for a zone without records.
const NO_RECORDS: u64 = 5029;

pub async fn change(call: &Call<'_>) -> Result<(), ChangeError> {
    let (keys, api) = (&call.keys, call.api().await?);
    let mut session = json!({ "customernumber": keys.required("customer_number")?, "apikey": keys.required("api_key")? });
    let login = act(
        &api,
        "login",
        &session,
        json!({ "apipassword": keys.required("api_password")? }),
    )
    .await;
    let login = login.map_err(|error| {
        ChangeError::Refused(format!(
            "the credentials gave no session: {}",
            error.reason()
        ))
    })?;
    session["apisessionid"] = login["apisessionid"].clone();
    let changed = change_in(call, &api, &session).await;
    let _ = act(&api, "logout", &session, json!({})).await;
    changed
}

async fn change_in(call: &Call<'_>, api: &Api, session: &Value) -> Result<(), ChangeError> {
    let (zone, name) = (call.zone(), call.relative_name());
    let listed = act(
        api,
        "infoDnsRecords",
        session,
        json!({ "domainname": zone }),
    )
    .await?;
    let is_ours = |it: &&Value| {
        it["type"] == "TXT"
            && it["hostname"] == name
            && call.is_our_value(&text(&it["destination"]))
    };
    let mut records: Vec<_> = items(&listed["dnsrecords"])
        .filter(is_ours)
        .cloned()
        .collect();
    match (call.change, records.is_empty()) {
        (Change::Add, true) => {
            records.push(json!({ "hostname": name, "type": "TXT", "destination": call.txt.value }))
        }
        (Change::Remove, false) => records
            .iter_mut()
            .for_each(|record| record["deleterecord"] = true.into()),
        _ => return Ok(()),
    }
    act(
        api,
        "updateDnsRecords",
        session,
        json!({ "domainname": zone, "dnsrecordset": { "dnsrecords": records } }),
    )
    .await
    .map(drop)
}

async fn act(api: &Api, action: &str, session: &Value, more: Value) -> Result<Value, ChangeError> {
    let parameters: serde_json::Map<_, _> = [session, &more]
        .iter()
        .flat_map(|it| it.as_object().cloned())
        .flatten()
        .collect();
    let answer = api
        .json(
            Method::POST,
            ENDPOINT,
            &json!({ "action": action, "param": parameters }),
        )
        .await?;
    match answer["status"] == "success"
        || (action == "infoDnsRecords" && answer["statuscode"] == NO_RECORDS)
    {
        true => Ok(answer["responsedata"].clone()),
        false => Err(ChangeError::Refused(format!(
            "{action}: {} {}",
            text(&answer["shortmessage"]),
            text(&answer["longmessage"])
        ))),
    }
}
