//! The commands that act on an ACME account.

use super::{AccountAction, AdoptedAccount, Outcome};
use crate::config::Config;
use crate::issuer::Registry;
use crate::jobs::{Context, Messages};
use crate::store::files::accounts::{Registration, account_key};

pub async fn act(
    registry: &Registry,
    config: &Config,
    issuer: &str,
    action: AccountAction,
) -> Outcome {
    let Some(settings) = config.issuers.get(issuer).and_then(|issuer| issuer.acme()) else {
        return Outcome::problem("the issuer is gone");
    };
    let client = registry.acme(settings);
    let done = |line: &str| Outcome::from(Messages::line(format!("{issuer}: {line}")));
    let outcome = match action {
        AccountAction::Show => client.show().await.map(|(account, fault)| {
            let problems = fault
                .iter()
                .map(|fault| format!("{issuer}: the CA could not confirm the account: {fault}"))
                .collect();
            Outcome {
                account: Some(account),
                problems,
                ..Outcome::default()
            }
        }),
        AccountAction::RotateKey => client
            .rotate_key()
            .await
            .map(|()| done("the account has a new key")),
        AccountAction::Deactivate => client
            .deactivate()
            .await
            .map(|()| done("the account is deactivated; the next order makes a new one")),
    };
    if action != AccountAction::Show {
        registry.forget_accounts();
    }
    outcome.unwrap_or_else(|fault| Outcome::problem(format!("{issuer}: {fault}")))
}

pub async fn record(
    registry: &Registry,
    config: &Config,
    issuer: &str,
    domain: &crate::model::Identifier,
) -> Messages {
    let Some(settings) = config.issuers.get(issuer).and_then(|issuer| issuer.acme()) else {
        return Messages::problem("the issuer is gone");
    };
    let record = registry.acme(settings).persist_record(domain).await;
    record.map_or_else(
        |fault| Messages::problem(format!("{issuer}: {fault}")),
        Messages::line,
    )
}

/// Says a line only if the account changed hands.
pub async fn transfer(
    registry: &Registry,
    config: &Config,
    issuer: &str,
    account: AdoptedAccount,
    back: bool,
) -> Messages {
    let Some(settings) = config.issuers.get(issuer).and_then(|issuer| issuer.acme()) else {
        return Messages::problem(format!("no ACME issuer is named {issuer}"));
    };
    let (client, url) = (registry.acme(settings), &account.url);
    let moved = match crate::pki::Key::from_pem(account.key_pem.as_bytes()) {
        Ok(key) if back => client.hand_back(url, &key).await,
        Ok(key) => client.take_over(url, &key).await,
        Err(error) => return Messages::problem(error),
    };
    registry.forget_accounts();
    match moved {
        Ok(false) => Messages::default(),
        Ok(true) if back => {
            Messages::line(format!("The account {url} has the old client's key again."))
        }
        Ok(true) => Messages::line(format!(
            "The account {url} now has certkeeper's key; --undo hands it back."
        )),
        Err(fault) => Messages::problem(format!("the account {url} was not moved: {fault}")),
    }
}

pub async fn adopt(
    cx: &Context,
    AdoptedAccount {
        directory,
        url,
        key_pem,
    }: AdoptedAccount,
) -> Messages {
    let (files, place) = (cx.state.account(&directory, None), directory.clone());
    let adopt = move || {
        Ok(files.adopt(
            &account_key(key_pem.as_bytes())?,
            &Registration {
                directory,
                url,
                contact: None,
            },
        )?)
    };
    match cx.write_blocking(adopt).await {
        Ok(true) => Messages::line(format!("adopted the account at {place}")),
        Ok(false) => Messages::default(),
        Err(error) => Messages::problem(format!("the account at {place}: {error}")),
    }
}
