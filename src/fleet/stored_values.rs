//! Every value that a released fleet wrote to etcd opens, and is written back with nothing lost.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::layout::{self, Account, Declared, Host, Live, RelayAck, RelayedChallenge};
use super::seal::Secrets;
use crate::model::fleet::Document;
use crate::model::{Limit, LimitKey};

#[derive(Deserialize)]
struct Fixture {
    secret: String,
    directory: String,
    /// Each key with its sealed value, in the order in which they were put.
    history: Vec<(String, String)>,
}

fn fixture() -> Fixture {
    serde_json::from_str(include_str!("../../tests/fixtures/fleet-1/etcd.json")).unwrap()
}

#[test]
fn every_released_value_is_written_back_as_it_was() {
    let fixture = fixture();
    let secrets = Secrets::of(&fixture.secret);
    let prefix = layout::prefix("default");

    for (full_key, sealed) in &fixture.history {
        let key = full_key.strip_prefix(&prefix).unwrap();
        let sealed = BASE64.decode(sealed).unwrap();
        if key == layout::FORMAT {
            assert_eq!(sealed, layout::FORMAT_VERSION.to_string().as_bytes());
            continue;
        }

        let plain = secrets.open(full_key, &sealed).unwrap();
        let stored: Value = serde_json::from_slice(&plain).unwrap();
        assert_eq!(written_back(key, &stored), stored, "{key}");
    }
}

#[test]
fn the_account_is_found_under_its_released_key() {
    let fixture = fixture();
    let account = layout::prefix("default") + &layout::account(&fixture.directory);

    assert!(fixture.history.iter().any(|(key, _)| *key == account));
}

fn written_back(key: &str, stored: &Value) -> Value {
    let kind = key.split_inclusive('/').next().unwrap();
    match kind {
        layout::DOCUMENTS => {
            let document: Document = read(stored);
            // A field under another name would be kept here, and come back all the same.
            assert!(document.unknown.is_empty(), "{:?}", document.unknown);
            json!(document)
        }
        layout::LIMITS => {
            let (limit_key, limit): (LimitKey, Limit) = read(stored);
            assert_eq!(layout::limit(&limit_key), key);
            json!((limit_key, limit))
        }
        layout::ACCOUNTS => round_trip::<Account>(stored),
        layout::CLAIMS => round_trip::<String>(stored),
        layout::DECLARED => round_trip::<Declared>(stored),
        layout::HOSTS => round_trip::<Host>(stored),
        layout::LIVE => round_trip::<Live>(stored),
        layout::LOCKS | layout::SECRET => round_trip::<()>(stored),
        layout::RELAYED_CHALLENGES => round_trip::<RelayedChallenge>(stored),
        layout::RELAY_ACKS => round_trip::<RelayAck>(stored),
        _ => panic!("{key} is of no known kind"),
    }
}

fn round_trip<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    json!(read::<T>(stored))
}

fn read<T: DeserializeOwned>(stored: &Value) -> T {
    serde_json::from_value(stored.clone()).unwrap()
}
