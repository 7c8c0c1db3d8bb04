//! What a misspelt word was meant to be.

use crate::model::text::{one_line, some_of};

/// These two bound the work for one mistake in a config with very many sections.
const MAX_CANDIDATES: usize = 200;
const MAX_WORD_LENGTH: usize = 256;

/// A shorter word is part of too many others to mean one of them.
const MIN_PART_LENGTH: usize = 4;

/// What other programs call our keys, and what we do.
const SYNONYMS: [(&str, &str); 14] = [
    ("domain", "names"),
    ("domains", "names"),
    ("hosts", "names"),
    ("email", "contact"),
    ("url", "directory"),
    ("server", "directory"),
    ("agree_tos", "accept_terms"),
    ("kid", "key_id"),
    ("user", "owner"),
    ("pre_hook", "before_order"),
    ("post_hook", "after_order"),
    ("pre_hook", "before"),
    ("post_hook", "after"),
    ("cert", "certificate"),
];

/// The one of `keys` that an unknown key was probably meant to be.
pub fn meant_key<'a>(unknown: &str, keys: &[&'a str]) -> Option<&'a str> {
    for (theirs, ours) in SYNONYMS {
        if theirs == unknown && keys.contains(&ours) {
            return Some(ours);
        }
    }
    closest(unknown, keys.iter().copied())
}

pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_LENGTH {
        return None;
    }

    let word = normalise(word);
    let (_, closest) = candidates
        .into_iter()
        .take(MAX_CANDIDATES)
        .filter_map(|candidate| Some((distance(&word, &normalise(candidate))?, candidate)))
        .min_by_key(|(distance, _)| *distance)?;
    Some(closest)
}

/// The fix for a word that is none of `candidates`.
pub fn fix<'a>(word: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(word, candidates.clone()) {
        Some(meant) => did_you_mean(meant),
        None => format!("use one of: {}", some_of(candidates, 40)),
    }
}

pub fn did_you_mean(word: &str) -> String {
    format!("did you mean `{word}`?")
}

/// The operator's word in backticks, bounded and harmless.
pub fn quote(word: &str) -> String {
    format!("`{}`", one_line(word, 100))
}

fn normalise(word: &str) -> String {
    word.to_lowercase().replace('-', "_")
}

/// The number of edits between two words, if they are near enough for one to be a slip.
fn distance(one: &str, other: &str) -> Option<usize> {
    let edits = strsim::osa_distance(one, other);
    let longer = one.len().max(other.len());
    let shorter = one.len().min(other.len());

    let is_near = edits <= (longer / 3).max(1);
    let is_part = shorter >= MIN_PART_LENGTH && (one.contains(other) || other.contains(one));
    if is_near || is_part {
        Some(edits)
    } else {
        None
    }
}
