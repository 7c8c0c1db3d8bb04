//! The kinds of files that every client has.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};

use crate::import::link::original;
use crate::import::tree::{Account, Settings};
use crate::model::{Identifier, Problem, Request};
use crate::os::file;
use crate::os::file::At;
use crate::os::users::{group_name, user_name};
use crate::pki::{Chain, Key};

/// Their settings are a few KiB; lego's YAML for ten thousand certificates is about 2 MiB.
const LIMIT: u64 = 8 << 20;

pub fn text(path: &Path) -> Result<String, Problem> {
    let text = String::from_utf8(bytes(path)?)
        .map_err(|_| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn variables(path: &Path) -> Result<crate::config::shell_variables::Variables, Problem> {
    text(path).map(|text| crate::config::shell_variables::Variables::parse(&text))
}

/// The error gives the place and never the text, which may be a secret.
pub fn json(path: &Path) -> Result<serde_json::Value, Problem> {
    serde_json::from_str(&text(path)?)
        .map_err(|error| format!("{}:{} is not JSON", path.display(), error.line()))
        .map_err(Problem::from)
}

/// In name order. A folder that is not there is empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let entries = file::if_present(fs::read_dir(folder).at("list", folder))
        .map_err(|error| error.to_string())?;
    let mut paths: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    Ok(paths)
}

pub fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Each choice is the files that make up a chain. The first that fits the key is taken.
/// The kept originals come first. If they do not fit, an `--undo` was cut off, and the paths themselves are tried.
pub fn pair(key_file: &Path, choices: &[&[&Path]]) -> Result<(Key, Chain), Problem> {
    pair_through(original, key_file, choices)
        .or_else(|error| pair_through(Path::to_path_buf, key_file, choices).or(Err(error)))
}

fn pair_through(
    place: fn(&Path) -> PathBuf,
    key_file: &Path,
    choices: &[&[&Path]],
) -> Result<(Key, Chain), Problem> {
    let key = key(&place(key_file))?;
    let mut first_error = None;
    for files in choices {
        let pem = files
            .iter()
            .map(|path| bytes(&place(path)))
            .collect::<Result<Vec<_>, _>>();
        let chain = pem.and_then(|pem| {
            let chain = Chain::from_pem(&pem.join(&b'\n'));
            let checked =
                chain.and_then(|chain| chain.check(&key, &Request::default()).map(|()| chain));
            checked
                .map_err(|reason| {
                    format!("{}: {reason}", files.first().unwrap_or(&key_file).display())
                })
                .map_err(Problem::from)
        });
        match chain {
            Ok(chain) => return Ok((key, chain)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| Problem::new("")))
}

/// The directory for a certificate whose settings name none. Old clients had only Let's Encrypt, but a damaged
/// file must not move a private CA's certificate there.
pub fn unrecorded_directory(chain: &Chain, settings_file: &Path) -> Result<String, Problem> {
    let issuer = &chain.leaf().issuer;
    match issuer
        .split(',')
        .any(|part| part.trim() == "O=Let's Encrypt")
    {
        true => Ok("https://acme-v02.api.letsencrypt.org/directory".into()),
        false => Err(Problem::from(format!(
            "{} does not name the CA that issued it ({issuer}); restore that file, or declare it with `certkeeper add`",
            settings_file.display()
        ))),
    }
}

/// The certificate's names, with `main` first if it is one of them.
pub fn names(chain: &Chain, main: &str) -> Result<Vec<Identifier>, Problem> {
    let (main, mut names) = (main.parse().ok(), chain.leaf().names.clone());
    let mut seen = std::collections::BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names.sort_by_key(|name| Some(name) != main.as_ref());
    if names.is_empty() {
        Err("the certificate holds no DNS name or IP address".into())
    } else {
        Ok(names)
    }
}

pub fn account(url: Option<&str>, key_file: &Path) -> Result<Account, Problem> {
    let url = url
        .filter(|url| url.starts_with("https://"))
        .ok_or("its URL is not recorded")?;
    Ok(Account {
        url: url.into(),
        key: key(key_file)?,
    })
}

/// Carries over the group that may read the key. Other readers keep their access only through `--link`.
pub fn key_readers(key_file: &Path, settings: &mut Settings) {
    let Ok(found) = fs::metadata(original(key_file)) else {
        return;
    };
    if found.mode() & 0o040 != 0 && found.gid() != getegid().as_raw() {
        settings.group = Some(group_name(found.gid()));
    }
    let readers = match found.uid() {
        _ if found.mode() & 0o004 != 0 => "every user".into(),
        owner if owner != 0 && owner != geteuid().as_raw() => format!("user {}", user_name(owner)),
        _ => return,
    };
    settings.note(format!(
        "{readers} may read the key. --link keeps that at the old path; for certkeeper's own copy, set `group`"
    ));
}

/// A variable of the import's own environment, where the old client looked too.
pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn in_home(relative: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(relative))
}

/// The roots that the old client is told to trust, if this environment tells it.
pub fn trust_from(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .and_then(|path| std::path::absolute(path).ok())
        .filter(|path| path.is_file())
}

fn key(path: &Path) -> Result<Key, Problem> {
    Key::from_pem(&bytes(path)?)
        .map_err(|reason| format!("{}: {reason}", path.display()))
        .map_err(Problem::from)
}

pub fn bytes(path: &Path) -> Result<Vec<u8>, Problem> {
    file::read(path, LIMIT)
        .map_err(|error| error.to_string())
        .map_err(Problem::from)
}
