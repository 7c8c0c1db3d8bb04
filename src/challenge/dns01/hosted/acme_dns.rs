//! acme-dns: a small server that holds the last two values of one name for each account.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Call, ChangeError, Keys};

/// As `/register` returns it.
#[derive(Deserialize)]
struct Account {
    username: String,
    password: String,
    subdomain: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AccountsFile {
    One(Account),
    /// As lego and certbot's hook keep them.
    ByDomain(BTreeMap<String, Account>),
}

pub async fn add(call: &mut Call<'_>) -> Result<(), ChangeError> {
    let account = account_for(&call.keys, call.record.fqdn)?;
    call.keys.add_nested_secret(&account.password);

    let endpoint = call.keys.required("endpoint")?.trim_end_matches('/');
    let api = call
        .api()
        .await?
        .with_header("x-api-user", account.username)
        .with_header("x-api-key", account.password);

    let update = json!({ "subdomain": account.subdomain, "txt": call.record.value });
    api.post(&format!("{endpoint}/update"), &update).await?;
    Ok(())
}

fn account_for(keys: &Keys, fqdn: &str) -> Result<Account, ChangeError> {
    if let Some(json) = keys.optional("accounts")
        && let Some(account) = account_from_file(json, fqdn)?
    {
        return Ok(account);
    }

    account_from_keys(keys, fqdn).ok_or_else(|| {
        ChangeError::refused(format!("no account is for {fqdn}"))
            .with_fix("make the `_acme-challenge` name a CNAME to an account's `fulldomain`")
    })
}

fn account_from_file(json: &str, fqdn: &str) -> Result<Option<Account>, ChangeError> {
    let mut by_domain = match serde_json::from_str(json) {
        Ok(AccountsFile::One(account)) => return Ok(Some(account)),
        Ok(AccountsFile::ByDomain(accounts)) => accounts,
        // The parser's error would quote the file.
        Err(_) => {
            return Err(ChangeError::refused(
                "`accounts` is not JSON with a `username`, `password` and `subdomain` for each \
                 domain",
            ));
        }
    };

    if let Some(subdomain) = delegated_subdomain(fqdn) {
        let mut accounts = by_domain.into_values();
        return Ok(accounts.find(|account| account.subdomain == subdomain));
    }
    let (_, domain) = fqdn.split_once('.').unwrap_or_default();
    Ok(by_domain.remove(domain))
}

fn account_from_keys(keys: &Keys, fqdn: &str) -> Option<Account> {
    let subdomain = keys.optional("subdomain").or(delegated_subdomain(fqdn))?;
    Some(Account {
        username: keys.optional("username")?.into(),
        password: keys.optional("password")?.into(),
        subdomain: subdomain.into(),
    })
}

/// The first label of a name that a CNAME has led to is its account's subdomain.
fn delegated_subdomain(fqdn: &str) -> Option<&str> {
    fqdn.split('.')
        .next()
        .filter(|label| *label != "_acme-challenge")
}
