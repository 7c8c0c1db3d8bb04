//! Duck DNS, which holds one value for a domain and all names below it. dns-update offers it only
//! through `set_rrset`, which would link that call of every other provider too.

use dns_update::Error;

use super::{Change, Keys, Txt, percent_encoded};

const ENDPOINT: &str = "https://www.duckdns.org";

pub async fn change(keys: &Keys, txt: Txt<'_>, change: Change) -> Result<(), Error> {
    let Some(domain) = txt.fqdn.strip_suffix(".duckdns.org").and_then(|name| name.rsplit('.').next()) else {
        return match change {
            Change::Add => {
                Err(Error::Client("the name is not under duckdns.org; make it a CNAME to one that is".into()))
            }
            Change::Remove => Ok(()),
        };
    };
    let url = format!(
        "{}/update?domains={domain}&token={}&txt={}{}",
        keys.optional("endpoint").as_deref().unwrap_or(ENDPOINT).trim_end_matches('/'),
        percent_encoded(&keys.required("token")?),
        txt.value,
        if change == Change::Remove { "&clear=true" } else { "" },
    );
    match keys.http_client().await?.get(url).send_raw().await?.trim() {
        "OK" => Ok(()),
        _ => Err(Error::Api(format!("the update was refused; is {domain}.duckdns.org a domain of this token?"))),
    }
}
