//! The secrets that this process knows of, so that they can be blanked in what a command has printed.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use regex_lite::Regex;

use crate::model::Secret;
use crate::os::sync::{blocking, locked};

const BLANK: &str = "[secret]";
/// A shorter one would be found in ordinary words, and blanking those would give it away.
const SHORTEST: usize = 4;
/// For a part of a secret, which is less likely to be secret itself.
const SHORTEST_PART: usize = 8;
/// A secret's file may lie on a mount that hangs.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const PROXY_VARIABLES: [&str; 6] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
];

static SOURCES: LazyLock<Mutex<HashSet<Secret>>> = LazyLock::new(Mutex::default);
/// Rotated values stay: a command may still hold one.
static VALUES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Notes a secret that the config names. It is read only when there is output to blank.
pub fn declare(secret: &Secret) {
    locked(&SOURCES).insert(secret.clone());
}

/// Notes a secret's value, and the parts that a program may print alone.
pub fn remember(value: &str) {
    let lines = value.lines().map(str::trim);
    let assigned = lines.clone().filter_map(|line| {
        Some(
            line.split_once(['=', ':'])?
                .1
                .trim_matches([' ', '"', '\'', ',']),
        )
    });
    let parts = lines
        .chain(assigned)
        .filter(|part| part.len() >= SHORTEST_PART && !part.starts_with("-----"));
    let whole = [value]
        .into_iter()
        .chain(password_in(value))
        .filter(|whole| whole.len() >= SHORTEST);
    locked(&VALUES).extend(whole.chain(parts).map(String::from));
}

/// Reads every secret that a command could have got from us or from the config's files.
pub async fn read_all() {
    /// Holds when the last reading began.
    static READING: LazyLock<Arc<tokio::sync::Mutex<Option<Instant>>>> =
        LazyLock::new(Arc::default);
    let asked = Instant::now();
    let read = async {
        // The thread keeps the lock, so a mount that hangs costs one thread and no more.
        let mut began = READING.clone().lock_owned().await;
        // Commands that fail together share one reading.
        if began.is_some_and(|began| began > asked) {
            return Ok(());
        }
        blocking(move || {
            *began = Some(Instant::now());
            let proxies: Vec<_> = PROXY_VARIABLES.iter().flat_map(std::env::var).collect();
            proxies
                .iter()
                .filter_map(|url| password_in(url))
                .for_each(remember);
            let mut sources: Vec<_> = locked(&SOURCES).iter().cloned().collect();
            sources.sort_by_key(|source| !matches!(source, Secret::Env(_)));
            sources
                .into_iter()
                .chain(credentials())
                .for_each(|source| drop(super::read(&source)));
            Ok(())
        })
        .await
    };
    let _ = tokio::time::timeout(READ_TIMEOUT, read).await;
}

/// The text without the known secrets, and without private keys in PEM format.
pub fn blank(text: &str) -> String {
    static PRIVATE_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(-----END [A-Z ]*PRIVATE KEY-----)?").ok()
    });
    // Marked first and replaced afterwards, since secrets may overlap.
    let mut is_secret = vec![false; text.len()];
    for value in locked(&VALUES).iter() {
        text.match_indices(value)
            .for_each(|(at, _)| is_secret[at..at + value.len()].fill(true));
    }
    PRIVATE_KEY
        .iter()
        .flat_map(|key| key.find_iter(text))
        .for_each(|key| is_secret[key.range()].fill(true));
    let mut blanked = String::new();
    for (at, c) in text.char_indices() {
        if !is_secret[at] {
            blanked.push(c);
        } else if at == 0 || !is_secret[at - 1] {
            blanked.push_str(BLANK);
        }
    }
    blanked
}

/// All that the unit loads, since every command can read them.
fn credentials() -> impl Iterator<Item = Secret> {
    let folder =
        std::env::var_os("CREDENTIALS_DIRECTORY").and_then(|folder| std::fs::read_dir(folder).ok());
    folder
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| Secret::File(entry.path()))
}

fn password_in(url: &str) -> Option<&str> {
    let authority = url
        .split_once("://")
        .map_or(url, |(_, rest)| rest)
        .split('/')
        .next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_whole_in_parts_and_where_two_overlap() {
        for value in [
            "k1-alpha-beta",
            "alpha-beta-é2",
            "USER=k3\nTOKEN=\"k4-0123456789\"",
            "https://me:k5pw@x.test/h",
            "k6",
        ] {
            remember(value);
        }
        assert_eq!(
            blank("a k1-alpha-beta-é2, k4-0123456789 k5pw k6"),
            "a [secret], [secret] [secret] k6"
        );
        let key = "-----BEGIN EC PRIVATE KEY-----\nMHcC+/\nAQ==\n-----END EC PRIVATE KEY-----";
        assert_eq!(
            blank(&format!("bad: {key}\nfailed")),
            "bad: [secret]\nfailed"
        );
    }
}
