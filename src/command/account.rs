//! `account`, and the moving of an account by `import`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CommandOutcome, Listing};
use crate::config::{AcmeIssuer, Config};
use crate::issuer::Registry;
use crate::jobs::Context;
use crate::jobs::fleet::accounts::acting_for_fleet;
use crate::model::{Identifier, Problem, text};
use crate::pki::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountAction {
    Show,
    RotateKey,
    Deactivate,
}

/// Another client's account, with that client's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdoptedAccount {
    pub directory: String,
    pub url: String,
    pub key_pem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    /// To a key of ours.
    TakeOver,
    /// To the other client's key.
    HandBack,
}

/// Whether a fleet's other hosts must keep away from the account meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Change,
}

pub(super) fn check_issuer(config: &Config, issuer: &str) -> Result<(), Problem> {
    if acme_settings(config, issuer).is_some() {
        return Ok(());
    }

    let known = config
        .issuers
        .values()
        .filter(|issuer| issuer.acme().is_some())
        .map(|issuer| &issuer.name);
    let known = text::some_of(known, 10);
    let issuer = text::one_line(issuer, 100);
    let problem = Problem::new(format!("no ACME issuer is named \"{issuer}\""));
    Err(problem.with_fix(format!("the config has: {known}")))
}

pub(super) struct Accounts<'a> {
    pub cx: &'a Context,
    pub issuers: &'a Registry,
    pub config: &'a Config,
}

impl Accounts<'_> {
    pub async fn act(
        &self,
        issuer: &str,
        action: AccountAction,
    ) -> Result<CommandOutcome, Problem> {
        let settings = self.settings(issuer)?;
        match action {
            AccountAction::Show => {
                let show = self.show(issuer, settings);
                self.for_fleet(issuer, Access::Read, show).await
            }
            AccountAction::RotateKey => {
                let rotate = async { self.issuers.acme(settings).rotate_key().await };
                self.change(issuer, rotate, "the account has a new key")
                    .await
            }
            AccountAction::Deactivate => {
                let deactivate = async { self.issuers.acme(settings).deactivate().await };
                let result = "the account is deactivated; the next order makes a new one";
                self.change(issuer, deactivate, result).await
            }
        }
    }

    /// The TXT record for dns-persist-01, for which an account may have to be made.
    pub async fn record(
        &self,
        issuer: &str,
        domain: &Identifier,
    ) -> Result<CommandOutcome, Problem> {
        let settings = self.settings(issuer)?;
        let work = async {
            let record = self.issuers.acme(settings).persist_record(domain).await;
            let record = record.map_err(|error| Problem::from(error).context(issuer))?;
            Ok(CommandOutcome::line(record))
        };
        self.for_fleet(issuer, Access::Change, work).await
    }

    /// The outcome has a line only if the account changed hands.
    pub async fn transfer(
        &self,
        issuer: &str,
        account: &AdoptedAccount,
        direction: Transfer,
    ) -> Result<CommandOutcome, Problem> {
        let settings = self.settings(issuer)?;
        let work = self.move_account(settings, account, direction);
        self.for_fleet(issuer, Access::Change, work).await
    }

    async fn show(&self, issuer: &str, settings: &AcmeIssuer) -> Result<CommandOutcome, Problem> {
        let shown = self.issuers.acme(settings).show().await;
        let (account, unconfirmed) = shown.map_err(|error| Problem::from(error).context(issuer))?;

        let mut outcome = CommandOutcome::from(Listing::Account(account));
        if let Some(error) = unconfirmed {
            let context = format!("{issuer}: the CA could not confirm the account");
            outcome.problems.push(Problem::from(error).context(context));
        }
        Ok(outcome)
    }

    async fn change(
        &self,
        issuer: &str,
        change: impl Future<Output = Result<(), impl Into<Problem>>>,
        result: &str,
    ) -> Result<CommandOutcome, Problem> {
        let work = async {
            let changed = change.await;
            // Even a change that failed may have reached the CA.
            self.issuers.forget_accounts();
            changed.map_err(|error| error.into().context(issuer))?;
            Ok(CommandOutcome::line(format!("{issuer}: {result}")))
        };
        self.for_fleet(issuer, Access::Change, work).await
    }

    async fn move_account(
        &self,
        settings: &AcmeIssuer,
        account: &AdoptedAccount,
        direction: Transfer,
    ) -> Result<CommandOutcome, Problem> {
        let client = self.issuers.acme(settings);
        let url = &account.url;
        let key = Key::from_pem(account.key_pem.as_bytes())?;
        let moved = match direction {
            Transfer::TakeOver => client.take_over(url, &key).await,
            Transfer::HandBack => client.hand_back(url, &key).await,
        };
        self.issuers.forget_accounts();

        let has_moved = moved.map_err(|error| {
            Problem::from(error).context(format!("the account {url} was not moved"))
        })?;
        if !has_moved {
            return Ok(CommandOutcome::default());
        }
        Ok(CommandOutcome::line(match direction {
            Transfer::TakeOver => {
                format!("The account {url} now has certkeeper's key; --undo hands it back.")
            }
            Transfer::HandBack => format!("The account {url} has the old client's key again."),
        }))
    }

    /// In a fleet, the account is exchanged with the other hosts before and after `work`.
    async fn for_fleet(
        &self,
        issuer: &str,
        access: Access,
        work: impl Future<Output = Result<CommandOutcome, Problem>>,
    ) -> Result<CommandOutcome, Problem> {
        let declared = self.config.issuers.get(issuer).map(Arc::as_ref);
        let work = acting_for_fleet(self.cx, declared, access == Access::Change, work);
        // Boxed, or every command's future would be as large as this one.
        Box::pin(work)
            .await
            .map_err(|problem| problem.context(issuer))?
    }

    fn settings(&self, issuer: &str) -> Result<&AcmeIssuer, Problem> {
        acme_settings(self.config, issuer)
            .ok_or_else(|| Problem::new(format!("no ACME issuer is named {issuer}")))
    }
}

fn acme_settings<'a>(config: &'a Config, issuer: &str) -> Option<&'a AcmeIssuer> {
    config.issuers.get(issuer)?.acme()
}
