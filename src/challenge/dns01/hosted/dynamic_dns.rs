//! Dynamic DNS services, which hold one value for a name.
//!
//! dns-update offers them only through `set_rrset`, and using that would link the same call of
//! every other provider too.

use super::api::url_encode;
use super::{Call, Change, ChangeError};
use crate::challenge::dns01::CHALLENGE_PREFIX;

const DUCKDNS: &str = "https://www.duckdns.org";
const DDNSS: &str = "https://ddnss.de/upd.php";
const HURRICANE: &str = "https://dyn.dns.he.net/nic/update";

/// Duck DNS has one value for a domain and all names below it.
pub async fn duckdns(call: &Call<'_>) -> Result<(), ChangeError> {
    let Some(domain) = duckdns_domain(call.record.fqdn) else {
        return match call.change {
            Change::Add => Err(ChangeError::refused("the name is not under duckdns.org")
                .with_fix("make it a CNAME to one that is")),
            Change::Remove => Ok(()),
        };
    };

    let endpoint = call.keys.optional("endpoint").unwrap_or(DUCKDNS);
    let mut url = format!(
        "{}/update?domains={domain}&token={}&txt={}",
        endpoint.trim_end_matches('/'),
        url_encode(call.keys.required("token")?),
        call.record.value,
    );
    if call.change == Change::Remove {
        url += "&clear=true";
    }

    let answer = call.api().await?.get_text(&url).await?;
    if answer.trim_ascii() != "OK" {
        return Err(ChangeError::refused("the update was refused")
            .with_fix(format!("is {domain}.duckdns.org a domain of this token?")));
    }
    Ok(())
}

/// The label just below duckdns.org.
fn duckdns_domain(fqdn: &str) -> Option<&str> {
    fqdn.strip_suffix(".duckdns.org")?.rsplit('.').next()
}

pub async fn ddnss(call: &Call<'_>) -> Result<(), ChangeError> {
    let key = url_encode(call.keys.required("key")?);
    let host = call.record.fqdn.trim_start_matches(CHALLENGE_PREFIX);
    let action = match call.change {
        Change::Add => format!("txtm=1&txt={}", call.record.value),
        Change::Remove => "txtm=2".into(),
    };

    let url = format!("{DDNSS}?key={key}&host={host}&{action}");
    let answer = call.api().await?.get_text(&url).await?;
    if !answer.contains("Updated") {
        return Err(ChangeError::refused("the update was refused")
            .with_fix(format!("is {host} a host of this key?")));
    }
    Ok(())
}

/// Hurricane Electric cannot delete a record, so it is left with a dot for its value.
pub async fn hurricane(call: &mut Call<'_>) -> Result<(), ChangeError> {
    let fqdn = call.record.fqdn;
    let Some(key) = hurricane_key(call.keys.required("tokens")?, fqdn) else {
        let what = format!("`tokens` has no key for {fqdn}");
        return Err(ChangeError::refused(what));
    };
    call.keys.add_nested_secret(&key);

    let value = match call.change {
        Change::Add => call.record.value,
        Change::Remove => ".",
    };
    let fields = [("hostname", fqdn), ("password", &key), ("txt", value)];
    let answer = call.api().await?.post_form(HURRICANE, &fields).await?;

    if !answer.starts_with(b"good") && !answer.starts_with(b"nochg") {
        let answer = String::from_utf8_lossy(&answer);
        return Err(ChangeError::refused(answer).context("the update was refused"));
    }
    Ok(())
}

/// `tokens` is `DOMAIN:KEY,…`, as lego has it.
fn hurricane_key(tokens: &str, fqdn: &str) -> Option<String> {
    let names = [fqdn, fqdn.trim_start_matches(CHALLENGE_PREFIX)];
    let (_, key) = tokens
        .split([',', '\n'])
        .filter_map(|pair| pair.split_once(':'))
        .find(|(name, _)| names.contains(&name.trim()))?;
    Some(key.trim().into())
}
