//! The values of the secrets that this process has seen, so that they can be blanked in a text.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use regex_lite::Regex;

use crate::os::sync::locked;

const PLACEHOLDER: &str = "[secret]";
/// A shorter secret would be found in ordinary words, and blanking those would give it away.
const MIN_LENGTH: usize = 4;
/// The same for a part of a secret, which is less likely to be secret itself.
const MIN_PART_LENGTH: usize = 8;

/// Rotated values stay: a command may still hold one.
static VALUES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Also matches a key whose end was cut off, or whose line breaks are escaped.
static PRIVATE_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
        r"[A-Za-z0-9+/=\s\\]*",
        r"(-----END [A-Z ]*PRIVATE KEY-----)?",
    );
    Regex::new(pattern).ok()
});

/// Notes a secret's value, and the parts that a program may print alone.
pub fn remember(value: &str) {
    let mut values = locked(&VALUES);

    for whole in [Some(value), password_in(value)].into_iter().flatten() {
        if whole.len() >= MIN_LENGTH {
            values.insert(whole.to_owned());
        }
    }

    for line in value.lines().map(str::trim) {
        for part in [Some(line), assigned_value(line)].into_iter().flatten() {
            let is_pem_boundary = part.starts_with("-----");
            if part.len() >= MIN_PART_LENGTH && !is_pem_boundary {
                values.insert(part.to_owned());
            }
        }
    }
}

/// The text without the known secrets, and without private keys in PEM format.
pub fn blank(text: &str) -> String {
    // Secrets may overlap, so all are marked before any is replaced.
    let mut is_secret = vec![false; text.len()];
    for value in locked(&VALUES).iter() {
        for (start, _) in text.match_indices(value) {
            is_secret[start..start + value.len()].fill(true);
        }
    }
    if let Some(pattern) = &*PRIVATE_KEY {
        for key in pattern.find_iter(text) {
            is_secret[key.range()].fill(true);
        }
    }

    let mut blanked = String::new();
    for (index, character) in text.char_indices() {
        if !is_secret[index] {
            blanked.push(character);
        } else if index == 0 || !is_secret[index - 1] {
            blanked.push_str(PLACEHOLDER);
        }
    }
    blanked
}

/// The value in a line such as `TOKEN="value"` or `"token": "value",`.
fn assigned_value(line: &str) -> Option<&str> {
    let (_, value) = line.split_once(['=', ':'])?;
    Some(value.trim_matches([' ', '"', '\'', ',']))
}

/// The password in `scheme://user:password@host/path`. The scheme may be missing.
pub(super) fn password_in(url: &str) -> Option<&str> {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = after_scheme.split('/').next()?;
    let (user_info, _) = authority.rsplit_once('@')?;
    let (_, password) = user_info.split_once(':')?;
    Some(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_whole_in_parts_and_where_two_overlap() {
        remember("k1-alpha-beta");
        remember("alpha-beta-é2");
        remember("USER=k3\nTOKEN=\"k4-0123456789\"");
        remember("https://me:k5pw@x.test/h");
        remember("k6");

        assert_eq!(
            blank("a k1-alpha-beta-é2, k4-0123456789 k5pw k6"),
            "a [secret], [secret] [secret] k6"
        );
    }

    #[test]
    fn a_private_key_is_blanked_without_being_known() {
        let key = "-----BEGIN EC PRIVATE KEY-----\nMHcC+/\nAQ==\n-----END EC PRIVATE KEY-----";
        assert_eq!(
            blank(&format!("bad: {key}\nfailed")),
            "bad: [secret]\nfailed"
        );
    }
}
