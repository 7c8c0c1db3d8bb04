//! acme-dns: a small server that holds the last two values of one name for each account.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::super::additions::ChangeError;
use super::{Call, Keys};

/// The password that it picks joins the secrets, to be kept out of errors.
pub async fn add(call: &mut Call<'_>) -> Result<(), ChangeError> {
    let account = account_for(&call.keys, call.txt.fqdn)?;
    call.keys
        .secrets
        .insert("account's password".into(), account.password.clone());
    let url = format!(
        "{}/update",
        call.keys.required("endpoint")?.trim_end_matches('/')
    );
    let api = call
        .api()
        .await?
        .with("x-api-user", account.username)
        .with("x-api-key", account.password);
    let body = serde_json::json!({ "subdomain": account.subdomain, "txt": call.txt.value });
    api.json(http::Method::POST, &url, &body).await.map(drop)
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
fn account_for(keys: &Keys, fqdn: &str) -> Result<Account, ChangeError> {
    let (label, domain) = fqdn.split_once('.').unwrap_or((fqdn, ""));
    let is_delegated = label != "_acme-challenge";
    let listed = keys.optional("accounts").map(|json| serde_json::from_str(&json)).transpose().map_err(|_| {
        ChangeError::Refused(
            "`accounts` is not JSON with a `username`, `password` and `subdomain` for each domain".into(),
        )
    })?;
    let listed = match listed {
        Some(Accounts::One(account)) => Some(account),
        Some(Accounts::ByDomain(accounts)) if is_delegated => accounts
            .into_values()
            .find(|account| account.subdomain == label),
        Some(Accounts::ByDomain(mut accounts)) => accounts.remove(domain),
        None => None,
    };
    let given = || {
        let subdomain = keys
            .optional("subdomain")
            .or(is_delegated.then(|| label.into()))?;
        Some(Account {
            username: keys.optional("username")?,
            password: keys.optional("password")?,
            subdomain,
        })
    };
    listed.or_else(given).ok_or_else(|| {
        ChangeError::Refused(format!(
            "no account is for {fqdn}; make the `_acme-challenge` name a CNAME to an account's `fulldomain`"
        ))
    })
}
