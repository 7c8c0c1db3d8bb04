//! Finds the declared issuer for a CA, or declares one.

use std::path::PathBuf;
use std::sync::Arc;

use http::Uri;

use crate::config::draft::{Base, Draft, NewFile, numbered, section_name};
use crate::config::toml_text::TomlText;
use crate::config::{Config, Issuer, toml_text, well_known};
use crate::model::Problem;
use crate::model::text::one_line;

/// Other public CAs that lego knows, each the only one on its host.
const PUBLIC_DIRECTORIES: [&str; 3] = [
    "https://dv.acme-v02.test-api.pki.goog/directory",
    "https://acme-api.actalis.com/acme/directory",
    "https://emea.acme.atlas.globalsign.com/directory",
];

/// In Pebble, step-ca, Vault and Boulder: where the path of a certificate's or account's URL parts from the
/// directory's, and how the directory's goes on.
const PATHS: [(&str, &str); 7] = [
    ("/my-account/", "/dir"),
    ("/certZ/", "/dir"),
    ("/account/", "/directory"),
    ("/certificate/", "/directory"),
    ("/order/", "/directory"),
    ("/acme/acct/", "/directory"),
    ("/acme/cert/", "/directory"),
];

#[derive(Default)]
pub struct NewIssuer {
    /// In its normal spelling.
    pub directory: String,
    /// Who accepted the terms of service.
    pub comment: String,
    pub contact: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// The key's identifier, and its secret.
    pub eab: Option<(String, String)>,
}

impl NewIssuer {
    /// Adds a file of its own, so that it outlives any one certificate, and returns the section's name.
    pub fn declare(&self, base: &Base, draft: &mut Draft) -> Result<String, Problem> {
        let known = well_known::by_directory(&self.directory).map(|known| known.name);
        let wanted = known.map_or_else(
            || section_name(&host(&self.directory).unwrap_or_default()),
            Into::into,
        );
        let file = |name: &str| base.file_for(&format!("issuer.{name}"));
        let is_free =
            |name: &String| !base.config.issuers.contains_key(name) && draft.is_free(&file(name));
        let name = numbered(&wanted).find(is_free).unwrap_or_default();
        let owner = format!("issuer.{name}");

        let mut text = TomlText::default();
        text.comment(&self.comment);
        text.section("issuer", &name);
        text.set_some(
            "directory",
            (known != Some(&name)).then_some(self.directory.as_str()),
        );
        text.set("accept_terms", true);
        text.set_some("contact", self.contact.as_deref());
        text.set_some(
            "ca_file",
            self.ca_file.as_deref().map(toml_text::path).transpose()?,
        );
        if let Some((key_id, secret)) = &self.eab {
            let (path, bytes) = (
                base.beside(format!("secrets/{name}.eab")),
                format!("{secret}\n").into_bytes(),
            );
            let path = draft.place(NewFile {
                path,
                bytes,
                mode: 0o600,
                owner: owner.clone(),
            });
            text.set("eab.key_id", key_id.as_str());
            text.set("eab.hmac_key_file", toml_text::path(&path)?);
        }
        if !base.config.issuers.is_empty() || !base.config.set_aside.is_empty() {
            text.comment("Certificates that name no issuer keep the one that they had.");
            text.set("default", false);
        }
        draft
            .files
            .push(NewFile::config(file(&name), text.finish(), owner));
        Ok(name)
    }
}

/// A directory's URL as the config spells it.
pub fn normal_directory(url: &str) -> Result<String, Problem> {
    let uri = url
        .trim()
        .parse::<Uri>()
        .ok()
        .filter(|uri| uri.scheme_str() == Some("https"));
    let parts = uri.as_ref().and_then(|uri| {
        Some((
            uri.authority()?.as_str().to_ascii_lowercase(),
            uri.path_and_query()?,
        ))
    });
    let (authority, path) = parts
        .filter(|(authority, _)| !authority.contains('@'))
        .ok_or("the CA's directory is not a plain https:// URL")?;
    // Old files still name the first version of Let's Encrypt's API, and their clients make the same switch.
    let authority = match authority.as_str() {
        "acme-v01.api.letsencrypt.org" => "acme-v02.api.letsencrypt.org",
        "acme-staging.api.letsencrypt.org" => "acme-staging-v02.api.letsencrypt.org",
        other => other,
    };
    Ok(format!("https://{authority}{path}"))
}

/// The default issuer wins among several with this directory.
pub fn declared_at<'a>(config: &'a Config, directory: &str) -> Option<&'a Arc<Issuer>> {
    let place = |url: &str| {
        Some((
            authority(url)?,
            url.parse::<Uri>()
                .ok()?
                .path()
                .trim_end_matches('/')
                .to_owned(),
        ))
    };
    let wanted = place(directory)?;
    let same = config
        .issuers
        .values()
        .filter(|issuer| place(&issuer.directory()).as_ref() == Some(&wanted));
    same.min_by_key(|issuer| config.default_issuer.as_ref() != Some(&issuer.name))
}

/// The directory of the CA that `url` belongs to, and whether it is only inferred from the URL's shape.
pub(super) fn directory_near(config: &Config, url: &str) -> Result<(String, bool), Problem> {
    let wanted = authority(url).ok_or("lego's record of it names no CA")?;
    let is_there = |directory: &String| authority(directory).as_ref() == Some(&wanted);
    let shared = |directory: &String| {
        directory
            .bytes()
            .zip(url.bytes())
            .take_while(|(a, b)| a == b)
            .count()
    };
    let declared = config
        .issuers
        .values()
        .map(|issuer| issuer.directory())
        .filter(is_there)
        .max_by_key(shared);
    let mut public = well_known::ISSUERS
        .iter()
        .map(|known| known.directory)
        .chain(PUBLIC_DIRECTORIES)
        .map(String::from);
    if let Some(directory) = declared.or_else(|| public.find(is_there)) {
        return Ok((directory, false));
    }
    let inferred = PATHS
        .iter()
        .find_map(|(theirs, ours)| Some(format!("{}{ours}", url.rsplit_once(theirs)?.0)));
    let inferred = inferred
        .and_then(|url| normal_directory(&url).ok())
        .filter(is_there);
    inferred.map(|directory| (directory, true)).ok_or_else(|| {
        format!("lego 4 does not record its CA's directory, only the host {}; declare an [issuer.NAME] with the URL that you gave to `--server`, and import again", one_line(&wanted, 300))
    }).map_err(Problem::from)
}

pub(super) fn host(url: &str) -> Option<String> {
    Some(url.parse::<Uri>().ok()?.host()?.to_ascii_lowercase())
}

/// `host:port`.
pub(super) fn authority(url: &str) -> Option<String> {
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| uri.scheme_str() == Some("https"))?;
    Some(format!(
        "{}:{}",
        uri.host()?.to_ascii_lowercase(),
        uri.port_u16().unwrap_or(443)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_found_from_another_url_of_its_ca() {
        let declared = ["a", "b"].map(|name| {
            format!("[issuer.{name}]\ndirectory = 'https://CA.test/acme/{name}/directory'\naccept_terms = true\n")
        });
        let config = crate::config::parse(&declared.concat(), "/etc/ck".as_ref()).unwrap();
        for (url, directory, is_inferred) in [
            (
                "https://ca.test/acme/a/certificate/1",
                "https://ca.test/acme/a/directory",
                false,
            ),
            (
                "https://ca.test:9000/acme/c/certificate/1",
                "https://ca.test:9000/acme/c/directory",
                true,
            ),
            (
                "https://acme.zerossl.com/v2/DV90/cert/x",
                "https://acme.zerossl.com/v2/DV90",
                false,
            ),
        ] {
            assert_eq!(
                directory_near(&config, url),
                Ok((directory.into(), is_inferred))
            );
        }
        assert!(
            directory_near(&config, "https://other.test/x/1")
                .unwrap_err()
                .to_string()
                .contains("other.test:443")
        );
        assert_eq!(
            declared_at(&config, "https://ca.test:443/acme/b/directory/")
                .unwrap()
                .name,
            "b"
        );
    }
}
