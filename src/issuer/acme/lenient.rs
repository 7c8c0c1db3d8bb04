//! A CA's answers, reduced to what is needed and put in the form that instant-acme insists on.

use serde_json::{Map, Value, json};

use crate::model::order::Links;

/// What a call into the library asks for.
#[derive(Debug, Default)]
pub enum Expected {
    #[default]
    Other,
    /// With the URLs from earlier answers: django-ca gives them once, and it and Vault drop a failed authorization.
    Order(Links),
}

pub fn directory(sent: &Value) -> Value {
    let urls = sent
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, url)| url.is_string());
    let mut directory: Map<_, _> = urls.map(|(key, url)| (key.clone(), url.clone())).collect();
    let meta = &sent["meta"];
    let profiles: Map<_, _> = meta["profiles"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(it, _)| (it.clone(), json!("")))
        .collect();
    let needs_eab =
        meta["externalAccountRequired"] == true || meta["externalAccountRequired"] == "true";
    let meta = json!({ "caaIdentities": strings(&meta["caaIdentities"]), "externalAccountRequired": needs_eab, "profiles": profiles });
    directory.insert("meta".into(), meta);
    directory.into()
}

/// `replaces` is echoed, since the library drops an order that does not echo it.
pub fn answer(sent: Value, expected: &Expected, replaces: Option<&str>) -> Value {
    match expected {
        Expected::Other => sent,
        Expected::Order(known) => order(&sent, known, replaces),
    }
}

fn order(sent: &Value, known: &Links, replaces: Option<&str>) -> Value {
    let status = match status(sent).as_str() {
        // Pebble gives an order the status of its authorizations.
        "deactivated" | "expired" | "revoked" => "invalid".to_owned(),
        other => other.to_owned(),
    };
    let listed = strings(&sent["authorizations"]);
    let has_news = listed.iter().any(|url| !known.authorizations.contains(url));
    json!({
        "error": problem(&sent["error"]).filter(|_| status == "invalid"),
        "status": status,
        "authorizations": if has_news { &listed } else { &known.authorizations },
        "finalize": sent["finalize"].as_str().filter(|url| !url.is_empty()).unwrap_or(&known.finalize),
        "certificate": sent["certificate"].as_str(),
        "replaces": replaces,
    })
}

pub fn authorization(sent: &Value) -> Value {
    let challenges = sent["challenges"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["url"].is_string());
    json!({
        "identifier": { "type": sent["identifier"]["type"], "value": sent["identifier"]["value"] },
        "status": status(sent).replace("processing", "pending"),
        "wildcard": sent["wildcard"] == true,
        "challenges": challenges.map(challenge).collect::<Vec<_>>(),
    })
}

fn challenge(sent: &Value) -> Value {
    let text = |key| sent[key].as_str().unwrap_or_default();
    let status =
        Some(status(sent)).filter(|it| matches!(it.as_str(), "processing" | "valid" | "invalid"));
    json!({
        "type": text("type"),
        "url": text("url"),
        "token": text("token"),
        "status": status.as_deref().unwrap_or("pending"),
        "error": problem(&sent["error"]),
    })
}

/// Some CAs send `{}` for no error, and some a bare sentence.
fn problem(sent: &Value) -> Option<Value> {
    let (kind, detail) = (
        sent["type"].as_str(),
        sent["detail"].as_str().or(sent.as_str()),
    );
    let part = |it: &Value| {
        let name = it["identifier"]["value"]
            .as_str()
            .map(|name| json!({ "type": "dns", "value": name }));
        json!({ "type": it["type"].as_str(), "detail": it["detail"].as_str(), "identifier": name })
    };
    let parts: Vec<_> = sent["subproblems"]
        .as_array()
        .into_iter()
        .flatten()
        .map(part)
        .collect();
    [kind, detail]
        .iter()
        .flatten()
        .any(|text| !text.is_empty())
        .then(|| json!({ "type": kind, "detail": detail, "subproblems": parts }))
}

fn status(sent: &Value) -> String {
    sent["status"]
        .as_str()
        .unwrap_or_default()
        .to_ascii_lowercase()
}

/// A list of strings, or one alone.
fn strings(sent: &Value) -> Vec<String> {
    let items = sent
        .as_array()
        .map_or(std::slice::from_ref(sent), Vec::as_slice);
    items
        .iter()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}
