//! The JSON of the stored types, against the fixtures in `tests/fixtures/format-*`.
//!
//! Each `types.json` holds samples, and each `store.json` is a store that a binary has written.
//! Those of a released format are never edited.

mod coverage;

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::coverage::Coverage;
use super::{Export, FORMAT, HISTORY, LIMITS, PENDING_COMMANDS, RECORDS};
use crate::model::preflight::Symptom;
use crate::model::{
    ChainFlaw, Command, Event, EventKind, ExternalFiles, KeyType, Limit, Record, ReissueReason,
    Secret, Senders,
};
use crate::store::files::accounts::Registration;

/// A `types.json`. The lists hold the variants that one record has no room for.
#[derive(Serialize, Deserialize)]
struct Samples {
    record: Record,
    event: Event,
    limits: Vec<Limit>,
    commands: Vec<Command>,
    account: Registration,
    secrets: Vec<Secret>,
    #[serde(rename = "event kinds")]
    event_kinds: Vec<EventKind>,
    #[serde(rename = "key types")]
    key_types: Vec<KeyType>,
    #[serde(rename = "damage")]
    reissue_reasons: Vec<ReissueReason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    symptoms: Vec<Symptom>,
    #[serde(
        rename = "external files",
        default,
        skip_serializing_if = "Vec::is_empty"
    )]
    external_files: Vec<ExternalFiles>,
    #[serde(rename = "chain flaws", default, skip_serializing_if = "Vec::is_empty")]
    chain_flaws: Vec<ChainFlaw>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    senders: Vec<Senders>,
}

#[test]
fn no_stored_field_is_lost_or_renamed() {
    for folder in ["format-1", "format-1-d26359a", "format-2"] {
        assert_round_trip::<Samples>(&fixture(folder, "types.json"));
    }
}

#[test]
fn every_value_that_a_binary_has_stored_is_read_whole() {
    for folder in ["format-1-d26359a", "format-2"] {
        let store: Export = serde_json::from_value(fixture(folder, "store.json")).unwrap();
        for (key, value) in &store {
            match key.split_inclusive('/').next().unwrap() {
                RECORDS => assert_round_trip::<Record>(value),
                HISTORY => assert_round_trip::<Event>(value),
                LIMITS => assert_round_trip::<Limit>(value),
                PENDING_COMMANDS => assert_round_trip::<Command>(value),
                other => assert_eq!(other, "format"),
            }
        }
    }
}

#[test]
fn no_field_or_variant_is_added_unnoticed() {
    let samples = fixture(&format!("format-{FORMAT}"), "types.json");
    let missing = Coverage::of::<Samples>(samples).missing();
    assert!(
        missing.is_empty(),
        "format-{FORMAT}/types.json lacks {missing:?}. Add that to it, or, if that format is \
         released, begin a new one as docs/state.md describes"
    );
}

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(pinned: &Value) {
    let read: T = serde_json::from_value(pinned.clone()).unwrap();
    assert_eq!(json!(read), *pinned, "a stored type has changed");
}

fn fixture(folder: &str, file: &str) -> Value {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    serde_json::from_slice(&fs::read(fixtures.join(folder).join(file)).unwrap()).unwrap()
}
