//! netcup.

use serde_json::{Map, Value, json};

use super::api::{Api, items, text};
use super::{Call, Change, ChangeError};

const ENDPOINT: &str = "https://ccp.netcup.net/run/webservice/servers/endpoint.php?JSON";
const LIST_RECORDS: &str = "infoDnsRecords";
/// The status code with which a listing fails for a zone without records.
const NO_RECORDS: u64 = 5029;

pub async fn apply(call: &Call<'_>) -> Result<(), ChangeError> {
    let session = Session::log_in(call).await?;
    let result = change_records(call, &session).await;
    let _ = session.request("logout", json!({})).await;
    result
}

async fn change_records(call: &Call<'_>, session: &Session) -> Result<(), ChangeError> {
    let zone = call.zone();
    let name = call.relative_name();

    let listing = session
        .request(LIST_RECORDS, json!({ "domainname": zone }))
        .await?;
    let mut records: Vec<_> = items(&listing["dnsrecords"])
        .filter(|record| record["type"] == "TXT" && record["hostname"] == name)
        .filter(|record| call.is_our_value(&text(&record["destination"])))
        .cloned()
        .collect();

    match call.change {
        Change::Add if records.is_empty() => {
            let value = call.record.value;
            records.push(json!({ "hostname": name, "type": "TXT", "destination": value }));
        }
        Change::Remove if !records.is_empty() => {
            for record in &mut records {
                record["deleterecord"] = true.into();
            }
        }
        _ => return Ok(()),
    }

    let update = json!({ "domainname": zone, "dnsrecordset": { "dnsrecords": records } });
    session.request("updateDnsRecords", update).await?;
    Ok(())
}

struct Session {
    api: Api,
    /// The parameters that every request carries.
    identity: Map<String, Value>,
}

impl Session {
    async fn log_in(call: &Call<'_>) -> Result<Self, ChangeError> {
        let mut session = Self {
            api: call.api().await?,
            identity: Map::new(),
        };
        session.identify("customernumber", call.keys.required("customer_number")?);
        session.identify("apikey", call.keys.required("api_key")?);

        let password = json!({ "apipassword": call.keys.required("api_password")? });
        let login = session.request("login", password).await.map_err(|error| {
            error
                .before_the_change()
                .context("the credentials gave no session")
        })?;

        session.identify("apisessionid", login["apisessionid"].clone());
        Ok(session)
    }

    fn identify(&mut self, parameter: &str, value: impl Into<Value>) {
        self.identity.insert(parameter.into(), value.into());
    }

    /// `parameters` is an object. A refusal comes with HTTP status 200.
    async fn request(&self, action: &str, parameters: Value) -> Result<Value, ChangeError> {
        let mut all = self.identity.clone();
        if let Value::Object(parameters) = parameters {
            all.extend(parameters);
        }

        let body = json!({ "action": action, "param": all });
        let answer = self.api.post(ENDPOINT, &body).await?;

        let is_empty_zone = action == LIST_RECORDS && answer["statuscode"] == NO_RECORDS;
        if answer["status"] != "success" && !is_empty_zone {
            return Err(ChangeError::refused(format!(
                "{action}: {} {}",
                text(&answer["shortmessage"]),
                text(&answer["longmessage"])
            )));
        }
        Ok(answer["responsedata"].clone())
    }
}
