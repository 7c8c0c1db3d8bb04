//! The providers that come from the dns-update library.

mod providers;

use dns_update::{DnsRecord, DnsRecordType, DnsUpdater, Error};

use super::api::{items, text};
use super::{Call, Change, ChangeError};
use crate::model::Problem;
use crate::os::sync::blocking;

pub async fn apply(kind: &'static str, call: &mut Call<'_>) -> Result<(), ChangeError> {
    if kind == "dnsimple" && call.keys.optional("account_id").is_none() {
        let account = dnsimple_account(call).await?;
        call.keys.set_option("account_id", account);
    }

    let updater = new_updater(kind, call).await?;
    change_with(&updater, kind, call).await.map_err(explain)
}

/// The other clients ask DNSimple for the account too, so their settings lack it.
async fn dnsimple_account(call: &Call<'_>) -> Result<String, ChangeError> {
    let token = call.keys.required("api_token")?;
    let api = call.api().await?.with_bearer(token);
    let listing = api.get("https://api.dnsimple.com/v2/accounts").await?;

    let accounts: Vec<_> = items(&listing["data"]).collect();
    let [account] = accounts[..] else {
        let error = ChangeError::refused("the token is not for exactly one account");
        return Err(error.with_fix("set `account_id`"));
    };
    Ok(text(&account["id"]))
}

/// The library's HTTP client reads the system's roots from disk, and panics if there are none.
async fn new_updater(kind: &'static str, call: &Call<'_>) -> Result<DnsUpdater, ChangeError> {
    let keys = call.keys.clone();
    let timeout = call.timeout();

    let updater = blocking(move || {
        if rustls_native_certs::load_native_certs().certs.is_empty() {
            let problem = Problem::new("this host trusts no CA");
            return Err(problem.with_fix("install the ca-certificates package"));
        }

        let value_of = |name: &str| keys.optional(name).map(String::from);
        providers::updater(kind, &value_of, timeout).map_err(Problem::new)
    });
    updater.await.map_err(ChangeError::Refused)
}

/// Each call of `DnsUpdater` is compiled for all its providers, and again for each type of
/// argument. So keep to `&str`.
async fn change_with(updater: &DnsUpdater, kind: &str, call: &Call<'_>) -> Result<(), Error> {
    let fqdn = call.record.fqdn;
    let zone = call.zone();
    let ours = DnsRecord::TXT(call.record.value.into());

    // The library sends these two a change without looking, so it would not be idempotent.
    if matches!(kind, "hetzner" | "scaleway") {
        let present = updater.list_rrset(fqdn, DnsRecordType::TXT, zone).await?;
        let is_wanted = call.change == Change::Add;
        if present.contains(&ours) == is_wanted {
            return Ok(());
        }
    }

    let mut records = vec![ours];
    match call.change {
        Change::Add => {
            updater
                .add_to_rrset(fqdn, DnsRecordType::TXT, call.ttl, records, zone)
                .await
        }
        Change::Remove => {
            // The library compares DNSimple's values as they are listed, and would miss one that
            // comes back in quotes.
            if kind == "dnsimple" {
                records.push(DnsRecord::TXT(call.quoted_value()));
            }
            updater
                .remove_from_rrset(fqdn, DnsRecordType::TXT, records, zone)
                .await
        }
    }
}

fn explain(error: Error) -> ChangeError {
    match error {
        Error::Unauthorized => ChangeError::refused("the credentials were refused (HTTP 401)"),
        Error::NotFound => {
            ChangeError::refused("the zone or the endpoint was not found (HTTP 404)")
        }
        Error::BadRequest => ChangeError::refused(error),
        Error::Api(reason) | Error::Client(reason) => ChangeError::failed(reason),
        _ => ChangeError::failed(error),
    }
}
