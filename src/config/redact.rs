//! Keeps a misplaced secret out of messages. They reach logs, so this errs on the side of hiding.

use crate::model::text::one_line;

/// The endings of a key that says where a secret lies, and does not hold it.
pub(super) const SECRET_SUFFIXES: [&str; 3] = ["_file", "_env", "_credential"];

/// Parts of the name of a key that holds a secret.
const SECRET_MARKS: [&str; 9] = [
    "secret",
    "token",
    "pass",
    "hmac",
    "webhook",
    "heartbeat",
    "authorization",
    "apikey",
    "credentials",
];

/// Options of a command that take a secret, with `_` for each `-`.
const SECRET_OPTIONS: [&str; 3] = ["__token", "__password", "__secret"];

/// Keys whose line is hidden even if its `=` was forgotten.
const SECRET_KEYS: [&str; 6] = [
    "secret",
    "password",
    "api_token",
    "hmac_key",
    "webhook",
    "heartbeat",
];

/// No word of a language is this long and mixes letters with digits.
const RANDOM_WORD_LENGTH: usize = 20;

pub fn looks_secret(line: &str) -> bool {
    let normalised = line.to_ascii_lowercase().replace('-', "_");

    assigns_secret(&normalised)
        || passes_secret_option(&normalised)
        || starts_with_secret_key(&normalised)
        || has_url_with_password(line)
        || has_random_word(line)
        || line.contains("PRIVATE KEY")
}

/// A line's key alone.
pub(super) fn without_value(line: &str) -> String {
    const HIDDEN: &str = "(hidden, since it may hold a secret)";

    let Some((key, _)) = line.split_once('=') else {
        return HIDDEN.into();
    };
    let key = key.trim();
    let is_plain = |c: char| c.is_ascii_lowercase() || "_-.".contains(c);
    if !key.chars().all(is_plain) {
        return HIDDEN.into();
    }

    format!("{} = {HIDDEN}", one_line(key, 60))
}

/// Whether the key before any `=` or `:` is that of a secret.
fn assigns_secret(line: &str) -> bool {
    line.split_inclusive(['=', ':'])
        .filter_map(|part| part.strip_suffix(['=', ':']))
        .map(last_word)
        .any(is_secret_key)
}

fn last_word(text: &str) -> &str {
    text.trim_end_matches([' ', '\t', '"', '\''])
        .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .next()
        .unwrap_or_default()
}

fn is_secret_key(key: &str) -> bool {
    if key == "reuse_key" || SECRET_SUFFIXES.iter().any(|suffix| key.ends_with(suffix)) {
        return false;
    }
    key == "key" || key.ends_with("_key") || SECRET_MARKS.iter().any(|mark| key.contains(mark))
}

fn passes_secret_option(line: &str) -> bool {
    SECRET_OPTIONS.iter().any(|option| line.contains(option))
}

fn starts_with_secret_key(line: &str) -> bool {
    SECRET_KEYS
        .iter()
        .filter_map(|key| line.trim_start().strip_prefix(key))
        .any(|rest| rest.starts_with([' ', '"']))
}

fn has_url_with_password(line: &str) -> bool {
    // A proxy is often written without its scheme.
    if line.trim_start().starts_with("proxy") && line.contains('@') {
        return true;
    }

    line.split("://")
        .skip(1)
        .filter_map(|rest| rest.split(['"', ' ']).next())
        .any(|url| url.contains('@'))
}

fn has_random_word(line: &str) -> bool {
    let is_random = |word: &str| {
        word.len() >= RANDOM_WORD_LENGTH
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    line.split(|c: char| !c.is_ascii_alphanumeric())
        .any(is_random)
}
