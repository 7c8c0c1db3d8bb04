//! Reads YAML, within limits.

use std::collections::HashMap;
use std::path::Path;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, ScanError, Yaml, YamlLoader};

use crate::import::clients::disk;
use crate::model::Problem;

/// lego's own settings go five deep.
const DEPTH: usize = 32;
/// With every alias written out, counting each value as its text and 64 bytes. Ten thousand certificates need 20 MiB.
const BYTES: usize = 128 << 20;

/// The error gives the place and never the text, which may be a secret.
pub fn read(path: &Path) -> Result<Yaml, Problem> {
    let text = disk::text(path)?;
    let invalid = |error: ScanError| {
        format!(
            "{}:{} is not valid YAML",
            path.display(),
            error.marker().line()
        )
    };
    if !is_within_limits(&text).map_err(invalid)? {
        return Err(Problem::from(format!(
            "{} is nested more than {DEPTH} deep, or expands to more than {} MiB",
            path.display(),
            BYTES >> 20
        )));
    }
    Ok(YamlLoader::load_from_str(&text)
        .map_err(invalid)?
        .into_iter()
        .next()
        .unwrap_or(Yaml::Null))
}

/// Also looks in a mapping that is merged in with `<<`.
pub fn field<'a>(mapping: &'a Yaml, key: &'a str) -> &'a Yaml {
    Some(&mapping[key])
        .filter(|value| !value.is_badvalue())
        .unwrap_or(&mapping["<<"][key])
}

pub fn text<'a>(mapping: &'a Yaml, key: &'a str) -> Option<&'a str> {
    field(mapping, key).as_str().filter(|text| !text.is_empty())
}

/// The loader recurses, and copies what an alias stands for, so a short file could exhaust the stack or the memory.
fn is_within_limits(text: &str) -> Result<bool, ScanError> {
    let mut parser = Parser::new_from_str(text);
    let (mut total, mut open, mut anchors) = (0, Vec::new(), HashMap::new());
    while total <= BYTES && open.len() <= DEPTH {
        match parser.next_token()?.0 {
            Event::StreamEnd => return Ok(true),
            Event::Scalar(text, _, anchor, _) => {
                anchors.insert(anchor, text.len());
                total += text.len();
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, total))
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchors.extend(open.pop().map(|(anchor, start)| (anchor, total - start)))
            }
            Event::Alias(anchor) => total += anchors.get(&anchor).unwrap_or(&0),
            _ => {}
        }
        total += 64;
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
