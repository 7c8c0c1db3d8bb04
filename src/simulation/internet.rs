//! What a CA sees from outside: where the names lead, and which responses are published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use crate::challenge::Port;
use crate::checks::simulated::Route;
use crate::model::{ChallengeResponse, Identifier};

#[derive(Default)]
pub(super) struct Internet {
    /// The values of the responses that outlast the process: TXT records, and files.
    pub published: BTreeSet<String>,
    /// The values of the responses that the process keeps in its memory.
    pub in_listeners: BTreeSet<String>,
    /// Each listener is open while it has a lease.
    pub listeners: BTreeMap<Port, Weak<()>>,
    /// The names that do not lead to this host.
    pub lost_names: BTreeMap<Identifier, Route>,
    /// The keys in the TLSA records.
    pub announced: BTreeSet<String>,
}

impl Internet {
    pub fn route(&self, name: &Identifier) -> Route {
        self.lost_names.get(name).copied().unwrap_or(Route::Here)
    }

    /// Whether a client that reaches this host, or its zone, is given this response.
    pub fn answers_with(&self, value: &str) -> bool {
        let is_listening = self.listeners.values().any(|port| port.strong_count() > 0);
        self.published.contains(value) || (is_listening && self.in_listeners.contains(value))
    }

    pub fn publish(&mut self, response: &ChallengeResponse) {
        self.place_of(response).insert(value(response).to_owned());
    }

    pub fn withdraw(&mut self, response: &ChallengeResponse) {
        self.place_of(response).remove(value(response));
    }

    fn place_of(&mut self, response: &ChallengeResponse) -> &mut BTreeSet<String> {
        if response.is_outside() {
            &mut self.published
        } else {
            &mut self.in_listeners
        }
    }
}

/// What the CA expects to find.
pub(super) fn value(response: &ChallengeResponse) -> &str {
    match response {
        ChallengeResponse::Txt { value, .. } => value,
        ChallengeResponse::Http {
            key_authorization, ..
        }
        | ChallengeResponse::TlsAlpn {
            key_authorization, ..
        }
        | ChallengeResponse::Webroot {
            key_authorization, ..
        }
        | ChallengeResponse::HttpCommand {
            key_authorization, ..
        } => key_authorization,
    }
}
