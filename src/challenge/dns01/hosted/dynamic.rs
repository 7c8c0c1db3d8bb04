//! Dynamic DNS services, which hold one value for a name. dns-update offers them only through `set_rrset`, which would
//! link that call of every other provider too.

use http::Method;

use super::super::additions::ChangeError;
use super::api::success;
use super::{Call, Change, escaped};

/// Its one value is for a domain and all names below it.
pub async fn duckdns(call: &Call<'_>) -> Result<(), ChangeError> {
    let Call {
        keys, txt, change, ..
    } = call;
    let Some(domain) = txt
        .fqdn
        .strip_suffix(".duckdns.org")
        .and_then(|name| name.rsplit('.').next())
    else {
        let reason = "the name is not under duckdns.org; make it a CNAME to one that is";
        return if *change == Change::Add {
            Err(ChangeError::Refused(reason.into()))
        } else {
            Ok(())
        };
    };
    let url = format!(
        "{}/update?domains={domain}&token={}&txt={}{}",
        keys.optional("endpoint")
            .as_deref()
            .unwrap_or("https://www.duckdns.org")
            .trim_end_matches('/'),
        escaped(&keys.required("token")?),
        txt.value,
        if *change == Change::Remove {
            "&clear=true"
        } else {
            ""
        },
    );
    match success(call.api().await?.ask(Method::GET, &url, None).await?)?.trim_ascii() {
        b"OK" => Ok(()),
        _ => Err(ChangeError::Refused(format!(
            "the update was refused; is {domain}.duckdns.org a domain of this token?"
        ))),
    }
}

pub async fn ddnss(call: &Call<'_>) -> Result<(), ChangeError> {
    let (key, host) = (
        escaped(&call.keys.required("key")?),
        call.txt.fqdn.trim_start_matches("_acme-challenge."),
    );
    let action = if call.change == Change::Add {
        format!("txtm=1&txt={}", call.txt.value)
    } else {
        "txtm=2".into()
    };
    let url = format!("https://ddnss.de/upd.php?key={key}&host={host}&{action}");
    match String::from_utf8_lossy(&success(
        call.api().await?.ask(Method::GET, &url, None).await?,
    )?)
    .contains("Updated")
    {
        true => Ok(()),
        false => Err(ChangeError::Refused(format!(
            "the update was refused; is {host} a host of this key?"
        ))),
    }
}

/// `tokens` is `DOMAIN:KEY,…`, as lego has it. A record cannot be deleted, so it is left with a dot.
pub async fn hurricane(call: &mut Call<'_>) -> Result<(), ChangeError> {
    let (fqdn, tokens) = (call.txt.fqdn, call.keys.required("tokens")?);
    let is_for_name = |(name, _): &(&str, &str)| {
        [fqdn, fqdn.trim_start_matches("_acme-challenge.")].contains(&name.trim())
    };
    let (_, key) = (tokens
        .split([',', '\n'])
        .filter_map(|pair| pair.split_once(':'))
        .find(is_for_name))
    .ok_or_else(|| ChangeError::Refused(format!("`tokens` has no key for {fqdn}")))?;
    call.keys
        .secrets
        .insert("the name's key".into(), key.trim().into());
    let value = if call.change == Change::Add {
        call.txt.value
    } else {
        "."
    };
    let fields = [("hostname", fqdn), ("password", key.trim()), ("txt", value)];
    let answer = call
        .api()
        .await?
        .form("https://dyn.dns.he.net/nic/update", &fields)
        .await?;
    match answer.starts_with(b"good") || answer.starts_with(b"nochg") {
        true => Ok(()),
        false => Err(ChangeError::Refused(format!(
            "the update was refused: {}",
            String::from_utf8_lossy(&answer)
        ))),
    }
}
