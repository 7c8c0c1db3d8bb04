//! Reads YAML, within limits.

use std::collections::HashMap;
use std::path::Path;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, ScanError, Yaml, YamlLoader};

use crate::import::clients::disk;
use crate::model::Problem;

/// lego's own settings go five deep.
const DEPTH_LIMIT: usize = 32;
/// With every alias written out. Ten thousand certificates need 20 MiB.
const SIZE_LIMIT: usize = 128 << 20;
/// What each value is taken to need in memory, beside its text.
const VALUE_OVERHEAD: usize = 64;

/// The error gives the place and never the text, which may be a secret.
pub fn read(path: &Path) -> Result<Yaml, Problem> {
    let text = disk::text(path)?;
    let path = path.display();
    let invalid = |error: ScanError| {
        Problem::new(format!(
            "{path}:{} is not valid YAML",
            error.marker().line()
        ))
    };

    if !is_within_limits(&text).map_err(invalid)? {
        return Err(Problem::new(format!(
            "{path} is nested more than {DEPTH_LIMIT} deep, or expands to more than {} MiB",
            SIZE_LIMIT >> 20
        )));
    }
    let documents = YamlLoader::load_from_str(&text).map_err(invalid)?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// Also looks in a mapping that is merged in with `<<`.
pub fn field<'a>(mapping: &'a Yaml, key: &'a str) -> &'a Yaml {
    match &mapping[key] {
        Yaml::BadValue => &mapping["<<"][key],
        value => value,
    }
}

pub fn text<'a>(mapping: &'a Yaml, key: &'a str) -> Option<&'a str> {
    field(mapping, key).as_str().filter(|text| !text.is_empty())
}

pub fn has(mapping: &Yaml, key: &str) -> bool {
    !field(mapping, key).is_badvalue()
}

pub fn is_true(mapping: &Yaml, key: &str) -> bool {
    field(mapping, key).as_bool() == Some(true)
}

/// The loader recurses, and copies what an alias stands for, so a short file could exhaust the
/// stack or the memory.
fn is_within_limits(text: &str) -> Result<bool, ScanError> {
    let mut parser = Parser::new_from_str(text);
    let mut size = 0;
    // The anchor of each open collection, and the size at its start.
    let mut open = Vec::new();
    let mut size_of_anchor = HashMap::new();

    while size <= SIZE_LIMIT && open.len() <= DEPTH_LIMIT {
        let (event, _) = parser.next_token()?;
        match event {
            Event::StreamEnd => return Ok(true),
            Event::Scalar(text, _, anchor, _) => {
                size_of_anchor.insert(anchor, text.len());
                size += text.len();
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, size));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some((anchor, start)) = open.pop() {
                    size_of_anchor.insert(anchor, size - start);
                }
            }
            Event::Alias(anchor) => size += size_of_anchor.get(&anchor).unwrap_or(&0),
            _ => {}
        }
        size += VALUE_OVERHEAD;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_file_cannot_grow_without_end() {
        assert!(is_within_limits("a: &x [1, 2]\nb: *x\n").unwrap());
        let doubling: String = (1..40)
            .map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
            .collect();
        assert!(!is_within_limits(&format!("k0: &a0 x\n{doubling}")).unwrap());
        assert!(!is_within_limits(&"- ".repeat(100)).unwrap());
    }
}
