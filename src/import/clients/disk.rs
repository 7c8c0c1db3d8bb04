//! The kinds of files that every client has.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, getegid, geteuid};

use crate::host::file::{self, At};
use crate::import::link::original;
use crate::import::tree::{Account, Settings};
use crate::model::{Identifier, KeyType, Request};
use crate::pki::{Chain, Key};

/// Their settings are a few KiB; lego's YAML for ten thousand certificates is about 2 MiB.
const LIMIT: u64 = 8 << 20;

pub fn text(path: &Path) -> Result<String, String> {
    let text = String::from_utf8(bytes(path)?).map_err(|_| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The error gives the place and never the text, which may be a secret.
pub fn json(path: &Path) -> Result<serde_json::Value, String> {
    serde_json::from_str(&text(path)?).map_err(|error| format!("{}:{} is not JSON", path.display(), error.line()))
}

/// In name order. A folder that is not there is empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = file::if_present(fs::read_dir(folder).at("list", folder)).map_err(|error| error.to_string())?;
    let mut paths: Vec<_> = entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Each choice is the files that make up a chain. The first that fits the key is taken.
pub fn pair(key_file: &Path, choices: &[&[&Path]]) -> Result<(Key, Chain), String> {
    let key = key(&original(key_file))?;
    let mut first_error = None;
    for files in choices {
        let pem = files.iter().map(|path| bytes(&original(path))).collect::<Result<Vec<_>, _>>();
        let chain = pem.and_then(|pem| {
            let chain = Chain::from_pem(&pem.join(&b'\n'));
            let checked = chain.and_then(|chain| chain.check(&key, &Request::default()).map(|()| chain));
            checked.map_err(|reason| format!("{}: {reason}", files.first().unwrap_or(&key_file).display()))
        });
        match chain {
            Ok(chain) => return Ok((key, chain)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_default())
}

/// The certificate's names, with `main` first if it is one of them.
pub fn names(chain: &Chain, main: &str) -> Result<Vec<Identifier>, String> {
    let (main, mut names) = (main.parse().ok(), chain.leaf().names.clone());
    let mut seen = std::collections::BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names.sort_by_key(|name| Some(name) != main.as_ref());
    if names.is_empty() { Err("the certificate holds no DNS name or IP address".into()) } else { Ok(names) }
}

pub fn account(url: Option<&str>, key_file: &Path) -> Result<Account, String> {
    let url = url.filter(|url| url.starts_with("https://")).ok_or("its URL is not recorded")?;
    let key = key(key_file)?;
    if key.key_type() != Some(KeyType::EcdsaP256) {
        return Err(format!("its key is {}, not P-256", key.key_type().map_or("of another kind", KeyType::name)));
    }
    Ok(Account { url: url.into(), key })
}

/// Carries over who may read the key.
pub fn key_readers(key_file: &Path, settings: &mut Settings) {
    let Ok(found) = fs::metadata(original(key_file)) else { return };
    if found.mode() & 0o040 != 0 && found.gid() != getegid().as_raw() {
        let group = Group::from_gid(Gid::from_raw(found.gid())).ok().flatten();
        settings.group = Some(group.map_or_else(|| found.gid().to_string(), |group| group.name));
    } else if found.uid() != geteuid().as_raw() && found.uid() != 0 {
        settings.note(format!(
            "the key belonged to user {}; if a server reads it as that user, set `group`, or add an output with `owner`",
            found.uid()
        ));
    }
}

/// The roots that the old client is told to trust, if this environment tells it.
pub fn trust_from(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).and_then(|path| std::path::absolute(path).ok()).filter(|path| path.is_file())
}

fn key(path: &Path) -> Result<Key, String> {
    Key::from_pem(&bytes(path)?).map_err(|reason| format!("{}: {reason}", path.display()))
}

fn bytes(path: &Path) -> Result<Vec<u8>, String> {
    file::read(path, LIMIT).map_err(|error| error.to_string())
}
