//! Holds the table of keys against the manual, and against the source of the tests that it names.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::providers;
use super::table::TESTS;
use crate::harness::files_under;

const CONFIG_MANUAL: &str = include_str!("../../../docs/config.md");
const PROVIDER_MANUAL: &str = include_str!("../../../docs/dns-providers.md");

/// Follows the keys of the providers that come from the dns-update crate.
const LIBRARY_PROVIDERS_TEST: &str = "each_key_of_the_catalog_reaches_its_provider";

#[test]
fn the_table_has_exactly_the_keys_of_the_manual() {
    let mut documented = config_keys();
    for key in provider_keys("acme.sh") {
        documented.insert(format!("acme.sh.{key}"));
    }
    let listed: BTreeSet<String> = TESTS
        .iter()
        .flat_map(|(_, keys)| keys.iter().map(ToString::to_string))
        .collect();

    let untested: Vec<_> = documented.difference(&listed).collect();
    assert!(
        untested.is_empty(),
        "these keys need a test, and an entry in table.rs: {untested:?}"
    );

    let undocumented: Vec<_> = listed.difference(&documented).collect();
    assert!(
        undocumented.is_empty(),
        "these keys are not in the manual: {undocumented:?}"
    );
}

#[test]
fn each_test_in_the_table_exists_and_sets_its_keys() {
    let mut mistakes = Vec::new();
    for (test, keys) in TESTS {
        let Some(source) = source_of_test(test) else {
            mistakes.push(format!("there is no test {test}"));
            continue;
        };
        for key in *keys {
            if !sets_key(&source, key) {
                mistakes.push(format!("{test} does not set {key}"));
            }
        }
    }

    assert!(mistakes.is_empty(), "{mistakes:#?}");
}

#[test]
fn each_key_of_a_provider_is_tested() {
    let setups = providers::setups();
    for provider in setups.iter().map(|setup| setup.provider) {
        let tested: BTreeSet<String> = setups
            .iter()
            .filter(|setup| setup.provider == provider)
            .flat_map(|setup| setup.settings.iter().map(|setting| setting.key.into()))
            .collect();
        assert_eq!(tested, provider_keys(provider), "{provider}");
    }

    let definition = format!("fn {LIBRARY_PROVIDERS_TEST}(");
    let files = files_under(&in_project("src/challenge"));
    let exists = files.iter().any(|file| read(file).contains(&definition));
    assert!(exists, "there is no unit test {LIBRARY_PROVIDERS_TEST}");
}

/// The keys in the first column of the manual's tables of keys, each as `section.key`.
fn config_keys() -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    let mut prefix = String::new();
    let mut is_in_table = false;

    for line in CONFIG_MANUAL.lines() {
        if let Some(section) = section_under(line) {
            prefix = format!("{section}.");
        }

        is_in_table = line.starts_with("| Key |") || (is_in_table && line.starts_with('|'));
        if is_in_table {
            let first_cell = line.split('|').nth(1).unwrap();
            keys.extend(in_backticks(first_cell).map(|key| format!("{prefix}{key}")));
        }
    }
    keys
}

/// The section whose keys follow, if this line is a heading that starts one.
fn section_under(line: &str) -> Option<&str> {
    match line {
        "### Outputs" => Some("output"),
        "### An entry of `verify`" => Some("verify"),
        "### With an ACME issuer" | "### With a local issuer" => Some("certificate"),
        _ => line.strip_prefix("## [")?.split(['.', ']']).next(),
    }
}

/// The keys and secrets in a provider's row of the manual.
fn provider_keys(provider: &str) -> BTreeSet<String> {
    let start = format!("| `{provider}` |");
    let row = PROVIDER_MANUAL
        .lines()
        .find_map(|line| line.strip_prefix(&start))
        .unwrap();
    row.split('|')
        .take(2)
        .flat_map(in_backticks)
        .map(String::from)
        .collect()
}

fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// Whether the source has TOML that sets the last part of `key`.
fn sets_key(source: &str, key: &str) -> bool {
    let name = key.rsplit('.').next().unwrap();
    let assignment = format!(r"(let |mut )?(\\n|\b){name}(_file|_env|_credential)? = ");
    let assignments = Regex::new(&assignment).unwrap();

    let is_assigned = assignments
        .captures_iter(source)
        .any(|found| found.get(1).is_none());
    is_assigned || source.contains(&format!(".{name}]]"))
}

/// The text of a test, and of the functions and constants of its topic that it leads to.
fn source_of_test(test: &str) -> Option<String> {
    let (module, name) = test.rsplit_once("::")?;
    let stem = in_project("tests/e2e").join(module.replace("::", "/"));
    let mut file = stem.with_extension("rs");
    if !file.exists() {
        file = stem.join("mod.rs");
    }

    let own_text = read(&file);
    let is_test = own_text.contains(&format!("#[test]\nfn {name}("));
    if !is_test {
        return None;
    }
    let mut unused = definitions(&own_text);
    let position = unused
        .iter()
        .position(|definition| definition.name == name)?;
    let mut source = unused.remove(position).text;

    for shared in ["mod.rs", "scene.rs"] {
        unused.extend(definitions(&read(&file.with_file_name(shared))));
    }
    while let Some(position) = unused
        .iter()
        .position(|unused| has_word(&source, &unused.name))
    {
        source += &unused.remove(position).text;
    }
    Some(source)
}

/// A function or a constant.
struct Definition {
    name: String,
    text: String,
}

/// Cuts a file where a function, a method or a constant at the top level starts.
fn definitions(file: &str) -> Vec<Definition> {
    let start = Regex::new(r"^(?: *(?:pub\S* )?fn|(?:pub\S* )?const) (\w+)").unwrap();

    let mut definitions = Vec::new();
    for line in file.split_inclusive('\n') {
        if let Some(found) = start.captures(line) {
            definitions.push(Definition {
                name: found[1].into(),
                text: String::new(),
            });
        }
        if let Some(current) = definitions.last_mut() {
            current.text += line;
        }
    }
    definitions
}

fn has_word(text: &str, word: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|found| found == word)
}

fn in_project(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Empty if there is no such file.
fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}
