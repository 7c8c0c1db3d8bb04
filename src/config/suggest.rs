//! What a misspelt word was meant to be.

use crate::model::text::{one_line, some_of};

/// Bounds the work for one mistake in a config with very many sections.
const CANDIDATES: usize = 200;

pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace('-', "_");
    let word = Some(word).filter(|word| word.len() <= 256).map(plain)?;
    let scored = candidates
        .into_iter()
        .take(CANDIDATES)
        .filter_map(|candidate| {
            let other = plain(candidate);
            let distance = strsim::osa_distance(&word, &other);
            let is_near = distance <= (word.len().max(other.len()) / 3).max(1);
            let is_part = word.len().min(other.len()) >= 4
                && (other.contains(&word) || word.contains(&other));
            (is_near || is_part).then_some((distance, candidate))
        });
    scored
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The fix for a word that is none of `candidates`.
pub fn fix<'a>(word: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(word, candidates.clone()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", some_of(candidates, 40)),
    }
}

/// The operator's word in backticks, bounded and harmless.
pub fn quote(word: &str) -> String {
    format!("`{}`", one_line(word, 100))
}
