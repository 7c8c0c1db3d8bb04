//! acme-dns: a small server that holds the last two values of one name for each account.

use std::collections::BTreeMap;

use dns_update::Error;
use serde::Deserialize;

use super::{Keys, Txt};

/// The password that it picks joins `keys`, to be kept out of errors.
pub async fn add(keys: &mut Keys, txt: Txt<'_>) -> Result<(), Error> {
    let account = account_for(keys, txt.fqdn)?;
    keys.secrets.insert("account's password".into(), account.password.clone());
    let url = format!("{}/update", keys.required("endpoint")?.trim_end_matches('/'));
    let request = keys.http_client().await?.post(url);
    let request = request.with_header("X-Api-User", account.username).with_header("X-Api-Key", account.password);
    let body = serde_json::json!({ "subdomain": account.subdomain, "txt": txt.value });
    request.with_body(body)?.send_raw().await.map(drop)
}

/// As `/register` returns it. lego and certbot's hook keep a map of these by domain.
#[derive(Deserialize)]
struct Account {
    username: String,
    password: String,
    subdomain: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Accounts {
    One(Account),
    ByDomain(BTreeMap<String, Account>),
}

/// A delegated name's first label is its account's subdomain.
fn account_for(keys: &Keys, fqdn: &str) -> Result<Account, Error> {
    let (label, domain) = fqdn.split_once('.').unwrap_or((fqdn, ""));
    let is_delegated = label != "_acme-challenge";
    let listed = keys.optional("accounts").map(|json| serde_json::from_str(&json)).transpose().map_err(|_| {
        Error::Client("`accounts` is not JSON with a `username`, `password` and `subdomain` for each domain".into())
    })?;
    let listed = match listed {
        Some(Accounts::One(account)) => Some(account),
        Some(Accounts::ByDomain(accounts)) if is_delegated => {
            accounts.into_values().find(|account| account.subdomain == label)
        }
        Some(Accounts::ByDomain(mut accounts)) => accounts.remove(domain),
        None => None,
    };
    let given = || {
        let subdomain = keys.optional("subdomain").or(is_delegated.then(|| label.into()))?;
        Some(Account { username: keys.optional("username")?, password: keys.optional("password")?, subdomain })
    };
    listed.or_else(given).ok_or_else(|| {
        Error::Client(format!(
            "no account is for {fqdn}; make the `_acme-challenge` name a CNAME to an account's `fulldomain`"
        ))
    })
}
