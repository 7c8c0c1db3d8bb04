//! certbot's accounts: `accounts/SERVER/ID/`, with the URL in `regr.json` and the key as a JWK.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use yasna::Tag;
use yasna::models::ObjectIdentifier;

use crate::import::clients::disk;
use crate::import::tree::Account;
use crate::model::Problem;
use crate::pki::Key;

/// Accounts from the first version of Let's Encrypt's API are still used with the second.
const EARLIER_HOSTS: [(&str, &str); 2] = [
    ("acme-v02.", "acme-v01."),
    ("acme-staging-v02.", "acme-staging."),
];

#[derive(Clone)]
pub struct Registration {
    pub account: Result<Account, Problem>,
    pub contact: Option<String>,
}

/// Without an `id`, certbot uses the only account at that CA.
pub fn read(config_dir: &Path, directory: &str, id: Option<&str>) -> Registration {
    let Some(folder) = find(config_dir, directory, id) else {
        return Registration {
            account: Err("certbot's folder does not hold it".into()),
            contact: None,
        };
    };
    let record = disk::json(&folder.join("regr.json"));
    let contact = record
        .as_ref()
        .ok()
        .and_then(|record| Some(record.pointer("/body/contact/0")?.as_str()?.into()));
    let account = record.and_then(|record| {
        let url = record["uri"]
            .as_str()
            .filter(|url| url.starts_with("https://"))
            .ok_or("its URL is not recorded")?;
        let key_file = folder.join("private_key.json");
        let der = private_key_der(&disk::json(&key_file)?);
        let pem = pem::encode(&pem::Pem::new("PRIVATE KEY", der.unwrap_or_default()));
        let key = Key::from_pem(pem.as_bytes())
            .map_err(|reason| format!("{}: {reason}", key_file.display()))?;
        let url = EARLIER_HOSTS
            .iter()
            .fold(url.to_owned(), |url, (now, earlier)| {
                url.replace(
                    &format!("//{earlier}api.letsencrypt.org/acme/reg/"),
                    &format!("//{now}api.letsencrypt.org/acme/acct/"),
                )
            });
        Ok(Account { url, key })
    });
    Registration { account, contact }
}

fn find(config_dir: &Path, directory: &str, id: Option<&str>) -> Option<PathBuf> {
    let server = directory.trim_start_matches("https://");
    let earlier = EARLIER_HOSTS
        .iter()
        .filter_map(|(now, earlier)| Some(format!("{earlier}{}", server.strip_prefix(now)?)));
    std::iter::once(server.to_owned())
        .chain(earlier)
        .find_map(|server| {
            let mut accounts = disk::list(&config_dir.join("accounts").join(server)).ok()?;
            accounts.retain(|folder| id.is_none_or(|id| disk::name_of(folder) == id));
            accounts.pop().filter(|_| accounts.is_empty())
        })
}

/// From a JWK (RFC 7518, section 6) to PKCS#1 (RFC 8017, appendix A.1.2) or SEC1 (RFC 5915).
fn private_key_der(jwk: &Value) -> Option<Vec<u8>> {
    let member = |name: &str| {
        URL_SAFE_NO_PAD
            .decode(jwk[name].as_str()?.trim_end_matches('='))
            .ok()
    };
    if jwk["kty"] == "RSA" {
        let numbers: Vec<_> = ["n", "e", "d", "p", "q", "dp", "dq", "qi"]
            .into_iter()
            .map(member)
            .collect::<Option<_>>()?;
        return Some(yasna::construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_u8(0);
                numbers
                    .iter()
                    .for_each(|number| fields.next().write_bigint_bytes(number, true));
            })
        }));
    }
    let curve: &[u64] = match jwk["crv"].as_str()? {
        "P-256" => &[1, 2, 840, 10045, 3, 1, 7],
        "P-384" => &[1, 3, 132, 0, 34],
        _ => return None,
    };
    let secret = member("d")?;
    Some(yasna::construct_der(|der| {
        der.write_sequence(|fields| {
            fields.next().write_u8(1);
            fields.next().write_bytes(&secret);
            fields.next().write_tagged(Tag::context(0), |field| {
                field.write_oid(&ObjectIdentifier::from_slice(curve))
            });
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::KeyType;

    #[test]
    fn an_elliptic_account_from_the_first_api_is_found() {
        let tree = tempfile::tempdir().unwrap();
        let folder = tree
            .path()
            .join("accounts/acme-v01.api.letsencrypt.org/directory/abc");
        std::fs::create_dir_all(&folder).unwrap();
        let jwk = serde_json::json!({ "kty": "EC", "crv": "P-256", "d": URL_SAFE_NO_PAD.encode([7; 32]) });
        std::fs::write(folder.join("private_key.json"), jwk.to_string()).unwrap();
        std::fs::write(
            folder.join("regr.json"),
            r#"{"uri": "https://acme-v01.api.letsencrypt.org/acme/reg/5"}"#,
        )
        .unwrap();

        let account = read(
            tree.path(),
            "https://acme-v02.api.letsencrypt.org/directory",
            None,
        )
        .account
        .unwrap();

        assert_eq!(
            account.url,
            "https://acme-v02.api.letsencrypt.org/acme/acct/5"
        );
        assert_eq!(account.key.key_type(), Some(KeyType::EcdsaP256));
    }
}
