//! One account at each CA for the whole fleet. Each host keeps a copy in its files, so that it can
//! order without etcd. An `account_key_file` is the operator's to share.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::{AcmeIssuer, Issuer};
use crate::fleet::layout::Account;
use crate::fleet::{Held, Unconfirmed, layout};
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::{Context, Control};
use crate::model::order::IssuerError;
use crate::model::{Endpoint, Problem};
use crate::pki::Key;
use crate::plan::fleet::accounts::{self, AccountFacts, AccountId};
use crate::store::files::accounts::{AccountFiles, Registration, account_key};

/// How long a command that changes an account waits for the fleet's orders to end.
const ORDERS_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error(transparent)]
    Files(#[from] Problem),
    #[error("{}", Unconfirmed::CutOff)]
    Fleet(Unconfirmed),
}

impl From<ExchangeError> for OrderInterrupt {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Files(problem) => IssuerError::local(problem).into(),
            ExchangeError::Fleet(error) => error.into(),
        }
    }
}

impl From<ExchangeError> for Problem {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Files(problem) => problem,
            ExchangeError::Fleet(_) => Self::new(error),
        }
    }
}

/// Leaves this host with the fleet's account, which is made if there is none.
pub async fn ensure(
    cx: &Context,
    issuer: &AcmeIssuer,
    control: &Control,
) -> Result<(), OrderInterrupt> {
    let endpoint = &issuer.endpoint;
    if endpoint.account_key_file.is_some() {
        // The CA finds the account of that key, without which an order cannot be resumed.
        return register(cx, issuer, control).await;
    }

    exchange(cx, endpoint, None).await?;
    if let Some(_turn) = turn_to_register(cx, endpoint, control).await? {
        return register_for_fleet(cx, issuer, control).await;
    }

    exchange(cx, endpoint, None).await?;
    Ok(())
}

/// Waits until this host may register the account. `None` once another host has.
async fn turn_to_register(
    cx: &Context,
    endpoint: &Endpoint,
    control: &Control,
) -> Result<Option<Held>, OrderInterrupt> {
    let key = layout::registration(&endpoint.directory);
    let mut changes = cx.fleet.changes();
    while fleet_account(cx, endpoint).url.is_none() {
        match cx.fleet.hold((&key, &()), &[], &control.cancel).await {
            Err(Unconfirmed::Overtaken) => drop(control.unless_cancelled(changes.changed()).await?),
            held => return Ok(Some(held?)),
        }
    }
    Ok(None)
}

/// The key is in etcd before the CA hears of it, so that another host can finish after a crash.
async fn register_for_fleet(
    cx: &Context,
    issuer: &AcmeIssuer,
    control: &Control,
) -> Result<(), OrderInterrupt> {
    let endpoint = &issuer.endpoint;
    exchange(cx, endpoint, None).await?;

    let files = cx.state.account_for(endpoint);
    let lock = files.lock().await;
    let make_key = move || {
        let _lock = lock;
        files.key_or_new()?;
        Ok(())
    };
    cx.write_blocking(make_key)
        .await
        .map_err(IssuerError::local)?;
    exchange(cx, endpoint, None).await?;

    register(cx, issuer, control).await?;
    exchange(cx, endpoint, None).await?;
    Ok(())
}

async fn register(
    cx: &Context,
    issuer: &AcmeIssuer,
    control: &Control,
) -> Result<(), OrderInterrupt> {
    Ok(control
        .unless_cancelled(cx.issuers.client(issuer).prepare())
        .await??)
}

/// Whether the account that the CA has just taken an order from is the fleet's. It becomes that if
/// the CA has lost the fleet's, and has made this one for the same key.
pub async fn is_the_fleets(
    cx: &Context,
    endpoint: &Endpoint,
    url: &str,
) -> Result<bool, ExchangeError> {
    let is_same = || {
        fleet_account(cx, endpoint)
            .url
            .is_none_or(|shared| shared == url)
    };
    if endpoint.account_key_file.is_some() || is_same() {
        return Ok(true);
    }

    exchange(cx, endpoint, Some(url)).await?;
    Ok(is_same())
}

/// Runs a command's work on the fleet's account. Work that `changes` the account waits until no
/// host has an order running.
pub async fn acting_for_fleet<T>(
    cx: &Context,
    issuer: Option<&Issuer>,
    changes: bool,
    work: impl Future<Output = T>,
) -> Result<T, Problem> {
    let Some(AcmeIssuer { endpoint, .. }) = issuer.and_then(Issuer::acme) else {
        return Ok(work.await);
    };
    if endpoint.account_key_file.is_some() || cx.fleet.settings().is_none() {
        return Ok(work.await);
    }

    let _turn = if changes {
        let turn = stop_orders(cx).await;
        Some(turn.map_err(|error| Problem::new(error).context("nothing was changed"))?)
    } else if cx.fleet.connected().await.is_ok() {
        None
    } else {
        return Ok(work.await);
    };

    exchange(cx, endpoint, None).await?;
    let result = work.await;
    exchange(cx, endpoint, None).await.map_err(|error| {
        Problem::from(error).context("it is done, but the other hosts learn of it only later")
    })?;
    Ok(result)
}

/// Keeps all hosts from starting an order while the result is held, and waits for those that run.
async fn stop_orders(cx: &Context) -> Result<Held, Unconfirmed> {
    cx.fleet.connected().await?;
    let held = cx
        .fleet
        .hold(
            (layout::ACCOUNT_CHANGE, &()),
            &[],
            &CancellationToken::new(),
        )
        .await?;

    let mut changes = cx.fleet.changes();
    let orders_end = async {
        while cx
            .fleet
            .read_cache(|cache| cache.under(layout::CLAIMS).next().is_some())
        {
            let _ = changes.changed().await;
        }
    };
    match tokio::time::timeout(ORDERS_PATIENCE, orders_end).await {
        Ok(()) => Ok(held),
        Err(_) => Err(Unconfirmed::Overtaken),
    }
}

/// Gives the newer of the two accounts to the other side, and says whether this host's has changed.
/// `proven_url` is one that the CA has just accepted.
pub async fn exchange(
    cx: &Context,
    endpoint: &Endpoint,
    proven_url: Option<&str>,
) -> Result<bool, ExchangeError> {
    let files = cx.state.account_for(endpoint);
    let lock = files.lock().await;

    let known = fleet_account(cx, endpoint);
    let fleet_key = key_of(&known);
    let reader = files.clone();
    let own = cx
        .read_blocking(move || OwnAccount::read(&reader, fleet_key.as_ref()))
        .await?;

    let offer = |latest: &mut Account| own.offer(latest, &known, proven_url);
    let offered = cx
        .fleet
        .edit(&layout::account(&endpoint.directory), offer)
        .await;
    offered.map_err(ExchangeError::Fleet)?;

    let account = fleet_account(cx, endpoint);
    let key = key_of(&account);
    let registration = account.url.map(|url| Registration {
        directory: endpoint.directory.clone(),
        url,
        contact: account.contact,
    });
    if own.has(key.as_ref(), registration.as_ref()) {
        return Ok(false);
    }

    if let (Some(own), Some(theirs)) = (&own.registration, &registration)
        && own.url != theirs.url
    {
        tracing::warn!(
            "using the fleet's account {} in the place of {}, whose key is kept",
            theirs.url,
            own.url
        );
    }
    let replace = move || {
        let _lock = lock;
        Ok(files.replace_with(key.as_ref(), registration.as_ref())?)
    };
    cx.write_blocking(replace).await?;
    cx.issuers.forget_accounts();
    Ok(true)
}

/// The account in this host's files.
struct OwnAccount {
    key: Option<Key>,
    registration: Option<Registration>,
    /// It once had the fleet's key, and has put that away as deactivated.
    has_retired_fleet_key: bool,
}

impl OwnAccount {
    fn read(files: &AccountFiles, fleet_key: Option<&Key>) -> Result<Self, Problem> {
        let key = files.key()?;
        let registration = match &key {
            Some(key) => files.registration(key)?,
            None => None,
        };

        let has_retired_fleet_key = !is_same_key(key.as_ref(), fleet_key)
            && fleet_key.is_some_and(|fleet_key| files.has_retired(fleet_key));
        Ok(Self {
            key,
            registration,
            has_retired_fleet_key,
        })
    }

    /// Puts this account in the place of the fleet's `latest`, if it is the newer one. `known` is
    /// the fleet's account as it was when this one was read.
    fn offer(&self, latest: &mut Account, known: &Account, proven_url: Option<&str>) {
        let registration = self.registration.as_ref();
        let own_key = self.key.as_ref().map(Key::fingerprint);
        let fleet_key = key_of(latest).map(|key| key.fingerprint());
        let own_url = registration.map(|registration| registration.url.as_str());

        let facts = AccountFacts {
            own: AccountId {
                key: own_key,
                url: own_url,
            },
            fleet: AccountId {
                key: fleet_key,
                url: latest.url.as_deref(),
            },
            is_own_key_former: own_key.is_some_and(|key| latest.former.contains(&key)),
            is_fleet_key_retired: self.has_retired_fleet_key && latest.key == known.key,
            proven_url,
        };
        if !accounts::is_own_newer(&facts) {
            return;
        }

        if fleet_key != own_key {
            latest.former.extend(fleet_key);
        }
        latest.key = self.key.as_ref().map(Key::to_pem);
        latest.url = own_url.map(str::to_owned);
        latest.contact = registration.and_then(|registration| registration.contact.clone());
    }

    /// Whether it holds all that the fleet knows.
    fn has(&self, key: Option<&Key>, registration: Option<&Registration>) -> bool {
        is_same_key(self.key.as_ref(), key)
            && (registration.is_none() || self.registration.as_ref() == registration)
    }
}

fn fleet_account(cx: &Context, endpoint: &Endpoint) -> Account {
    let key = layout::account(&endpoint.directory);
    cx.fleet
        .read_cache(|cache| cache.get(&key))
        .unwrap_or_default()
}

fn key_of(account: &Account) -> Option<Key> {
    account_key(account.key.as_ref()?.as_bytes()).ok()
}

fn is_same_key(one: Option<&Key>, other: Option<&Key>) -> bool {
    one.map(Key::fingerprint) == other.map(Key::fingerprint)
}
