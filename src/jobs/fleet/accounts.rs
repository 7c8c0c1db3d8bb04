//! One account at each CA for the whole fleet. Each host keeps a copy in its files, so that it can order without etcd.
//! An `account_key_file` is the operator's to share.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::Issuer;
use crate::fleet::layout::Account;
use crate::fleet::{Held, Unconfirmed, layout};
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::{Context, Control};
use crate::model::order::IssuerError;
use crate::model::{Endpoint, Problem};
use crate::pki::Key;
use crate::store::files::accounts::{AccountFiles, Registration, account_key};

/// How long a command that changes an account waits for the fleet's orders to end.
const QUIET_LIMIT: Duration = Duration::from_secs(60);

/// The account in this host's files.
struct Own {
    key: Option<Key>,
    registration: Option<Registration>,
    /// It once had the fleet's key, and has put that away as deactivated.
    has_retired_theirs: bool,
}

/// Leaves this host with the fleet's account. If there is none, the key is in etcd before the CA hears of it.
pub async fn ensure(
    cx: &Context,
    issuer: &Issuer,
    control: &Control,
) -> Result<(), OrderInterrupt> {
    let Some(endpoint) = issuer.acme().map(|acme| &acme.endpoint) else {
        return Ok(());
    };
    let register = async || {
        Ok::<_, OrderInterrupt>(
            control
                .unless_cancelled(cx.issuers.issuer(issuer).prepare())
                .await??,
        )
    };
    let has_url = || shared(cx, endpoint).url.is_some();
    // The CA finds the account of a given key, without which an order cannot be resumed.
    if endpoint.account_key_file.is_some() {
        return register().await;
    }
    exchange(cx, endpoint, None).await?;
    let (key, mut changes) = (
        layout::registration(&endpoint.directory),
        cx.fleet.changes(),
    );
    let _turn = loop {
        if has_url() {
            return exchange(cx, endpoint, None).await.map(drop);
        }
        match cx.fleet.hold((&key, &()), &[], &control.cancel).await {
            Err(Unconfirmed::Overtaken) => drop(control.unless_cancelled(changes.changed()).await?),
            held => break held?,
        }
    };
    exchange(cx, endpoint, None).await?;
    let files = cx.state.account_for(endpoint);
    let lock = files.lock().await;
    cx.write_blocking(move || Ok(files.key_or_new().map(|_| drop(lock))?))
        .await
        .map_err(IssuerError::local)?;
    exchange(cx, endpoint, None).await?;
    register().await?;
    exchange(cx, endpoint, None).await.map(drop)
}

/// For the account that the CA has just taken an order from. The CA may have lost the fleet's, and made this one.
pub async fn is_the_fleets(
    cx: &Context,
    endpoint: &Endpoint,
    url: &str,
) -> Result<bool, OrderInterrupt> {
    let is_it = || {
        endpoint.account_key_file.is_some()
            || shared(cx, endpoint).url.is_none_or(|shared| shared == url)
    };
    if !is_it() {
        exchange(cx, endpoint, Some(url)).await?;
    }
    Ok(is_it())
}

/// Runs a command's work on the fleet's account. One that `changes` it waits until no host has an order running.
pub async fn acting_for_fleet<T>(
    cx: &Context,
    issuer: Option<&Issuer>,
    changes: bool,
    work: impl Future<Output = T>,
) -> Result<T, Problem> {
    let endpoint = issuer
        .and_then(Issuer::acme)
        .map(|acme| &acme.endpoint)
        .filter(|it| it.account_key_file.is_none());
    let (Some(endpoint), Some(_)) = (endpoint, cx.fleet.settings()) else {
        return Ok(work.await);
    };
    let explain = |stop| match stop {
        OrderInterrupt::IssuerError(fault) => fault.message,
        _ => Unconfirmed::CutOff.to_string(),
    };
    let _turn = match cx.fleet.connected().await {
        Ok(()) if changes => Some(
            quiet(cx)
                .await
                .map_err(|error| format!("nothing was changed: {error}"))?,
        ),
        Ok(()) => None,
        Err(error) if changes => {
            return Err(Problem::from(format!("nothing was changed: {error}")));
        }
        Err(_) => return Ok(work.await),
    };
    exchange(cx, endpoint, None).await.map_err(explain)?;
    let result = work.await;
    let told = exchange(cx, endpoint, None).await.map_err(explain);
    told.map_err(|error| {
        format!("it is done, but the other hosts learn of it only later: {error}")
    })?;
    Ok(result)
}

async fn quiet(cx: &Context) -> Result<Held, Unconfirmed> {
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
            .look(|cache| cache.under(layout::CLAIMS).next().is_some())
        {
            let _ = changes.changed().await;
        }
    };
    tokio::time::timeout(QUIET_LIMIT, orders_end)
        .await
        .map(|()| held)
        .map_err(|_| Unconfirmed::Overtaken)
}

/// Gives the newer of the two accounts to the other side. `proven` is a URL that the CA has just accepted.
/// Says whether this host's has changed.
pub async fn exchange(
    cx: &Context,
    endpoint: &Endpoint,
    proven: Option<&str>,
) -> Result<bool, OrderInterrupt> {
    let (files, directory) = (cx.state.account_for(endpoint), endpoint.directory.clone());
    let lock = files.lock().await;
    let (reader, known) = (files.clone(), shared(cx, endpoint));
    let theirs = key_of(&known);
    let own = cx
        .read_blocking(move || read(&reader, theirs.as_ref()))
        .await
        .map_err(IssuerError::local)?;
    let offer = |account: &mut Account| offer(account, &own, account.key == known.key, proven);
    cx.fleet.edit(&layout::account(&directory), offer).await?;

    let account = shared(cx, endpoint);
    let (key, registration) = (
        key_of(&account),
        account.url.map(|url| Registration {
            directory,
            url,
            contact: account.contact,
        }),
    );
    let has_key = key.as_ref().map(Key::fingerprint) == own.key.as_ref().map(Key::fingerprint);
    if has_key
        && registration
            .as_ref()
            .is_none_or(|it| own.registration.as_ref() == Some(it))
    {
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
        Ok(files
            .replace_with(key.as_ref(), registration.as_ref())
            .map(|()| drop(lock))?)
    };
    cx.write_blocking(replace)
        .await
        .map_err(IssuerError::local)?;
    cx.issuers.forget_accounts();
    Ok(true)
}

/// `is_as_read` says that the account is still the one which `own` was compared with.
fn offer(account: &mut Account, own: &Own, is_as_read: bool, proven: Option<&str>) {
    let (theirs, ours) = (
        key_of(account).map(|key| key.fingerprint()),
        own.key.as_ref().map(Key::fingerprint),
    );
    let url = own.registration.as_ref().map(|it| &it.url);
    let is_newer = match theirs {
        _ if ours.is_some_and(|ours| account.former.contains(&ours)) => false,
        None => ours.is_some(),
        Some(_) if theirs == ours => {
            url.is_some_and(|url| account.url.is_none() || proven == Some(url))
        }
        // A new key for the same account, or the first account beside a key that has none.
        Some(_) => {
            (own.has_retired_theirs && is_as_read)
                || url.is_some_and(|url| account.url.as_ref().is_none_or(|it| it == url))
        }
    };
    if is_newer {
        account.former.extend(theirs.filter(|_| theirs != ours));
        (account.key, account.url) = (own.key.as_ref().map(Key::to_pem), url.cloned());
        account.contact = own.registration.as_ref().and_then(|it| it.contact.clone());
    }
}

fn read(files: &AccountFiles, theirs: Option<&Key>) -> Result<Own, Problem> {
    let key = files.key()?;
    let registration = key
        .as_ref()
        .map(|key| files.registration(key))
        .transpose()?
        .flatten();
    let differs = |theirs: &&Key| key.as_ref().map(Key::fingerprint) != Some(theirs.fingerprint());
    Ok(Own {
        has_retired_theirs: theirs
            .filter(differs)
            .is_some_and(|it| files.has_retired(it)),
        key,
        registration,
    })
}

fn shared(cx: &Context, endpoint: &Endpoint) -> Account {
    cx.fleet
        .look(|cache| cache.get(&layout::account(&endpoint.directory)))
        .unwrap_or_default()
}

fn key_of(account: &Account) -> Option<Key> {
    account_key(account.key.as_ref()?.as_bytes()).ok()
}
