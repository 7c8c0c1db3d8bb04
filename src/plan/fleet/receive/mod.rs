//! Which of the fleet's documents a host that only receives goes by. Any host may share a
//! certificate under the same name, so the newest is not always the right one.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::{FleetView, compare};
use crate::model::fleet::Document;
use crate::model::{Draft, EventKind, Issued, Reception, Record, Senders, Timestamp, text};
use crate::pki::covers;
use crate::plan::Declaration;
use crate::plan::backoff::DAY;

const NAMES_SHOWN: usize = 3;
/// A timer that runs twice a day may miss a few runs.
const LONGEST_ABSENCE: Duration = DAY.saturating_mul(2);

/// One of the documents that hosts keep under the certificate's name.
pub struct Offer {
    pub key: String,
    pub document: Document,
    pub senders: Senders,
}

/// The document to go by, if there is one, and what the record is to know of the choice.
pub fn choose(
    declaration: &Declaration,
    record: &Record,
    mut offers: Vec<Offer>,
    now: Timestamp,
) -> (Option<Offer>, Reception) {
    offers.retain(|offer| {
        let issued = offer.document.issued();
        issued.is_none_or(|issued| compare::is_as_declared(declaration, issued))
    });

    let receiver = Receiver {
        declaration,
        record,
        now,
    };
    let best = offers
        .iter()
        .enumerate()
        .filter(|(_, offer)| receiver.may_take(offer))
        .max_by_key(|(_, offer)| receiver.preference(offer))
        .map(|(index, _)| index);
    let chosen = best.map(|index| offers.remove(index));

    let mut rivals = offers.iter().filter(|offer| receiver.is_kept_up(offer));
    let reception = Reception {
        senders: chosen.as_ref().map_or(Senders::None, |offer| offer.senders),
        clash: rivals.find_map(|offer| offer.document.issued().map(describe)),
    };
    (chosen, reception)
}

/// From when hosts that were last seen at `seen_at` no longer count as looking after a certificate.
pub fn gone_at(seen_at: Timestamp, lifetime: Duration) -> Timestamp {
    seen_at + (lifetime / 4).min(LONGEST_ABSENCE)
}

/// Whether `note` would change the record.
pub fn has_news(record: &Record, seen: &FleetView) -> bool {
    let Some(reception) = &seen.reception else {
        return false;
    };

    record.reception.as_deref() != Some(reception) || new_source(record, seen).is_some()
}

/// Stores the choice, so that it outlasts this process.
pub fn note(draft: &mut Draft, seen: &FleetView) {
    let Some(reception) = &seen.reception else {
        return;
    };

    let known_clash = draft
        .reception
        .as_ref()
        .and_then(|known| known.clash.as_ref());
    if let Some(other) = &reception.clash
        && known_clash != Some(other)
    {
        let message = format!(
            "its name clashes with another certificate of the fleet, which is not taken: {other}"
        );
        draft.tell(EventKind::Error, message);
    }

    if let Some(key) = new_source(draft, seen) {
        draft.owned.received_from = Some(key.clone());
    }
    draft.reception = Some(Box::new(reception.clone()));
}

/// The chosen document's key, if it has a certificate and the ledger names another.
pub fn new_source<'a>(record: &Record, seen: &'a FleetView) -> Option<&'a String> {
    seen.document.issued()?;
    let key = seen.key.as_ref()?;
    (record.owned.received_from.as_ref() != Some(key)).then_some(key)
}

struct Receiver<'a> {
    declaration: &'a Declaration,
    record: &'a Record,
    now: Timestamp,
}

impl Receiver<'_> {
    /// The document that it follows may lose an optional name, or turn to a fallback issuer.
    fn may_take(&self, offer: &Offer) -> bool {
        self.follows(offer) || !self.is_bound() || self.is_continued_by(offer)
    }

    /// The greatest is taken.
    fn preference(&self, offer: &Offer) -> impl Ord + use<> {
        let issued = offer.document.issued();
        (
            self.follows(offer) && self.is_kept_up(offer),
            issued.is_some_and(|issued| issued.not_after > self.now),
            self.is_kept_up(offer),
            self.follows(offer),
            self.is_continued_by(offer),
            issued.map(|issued| (issued.rank(), issued.obtained_at)),
        )
    }

    fn follows(&self, offer: &Offer) -> bool {
        self.record.owned.received_from.as_ref() == Some(&offer.key)
    }

    /// Whether it has received a certificate that its config still allows.
    fn is_bound(&self) -> bool {
        let Some(own) = &self.record.current else {
            return false;
        };

        // The release before kept no note of the document.
        let is_home_made = self.record.attempts != 0 || own.adopted;
        let is_received = self.record.owned.received_from.is_some() || !is_home_made;
        is_received && compare::is_as_declared(self.declaration, own)
    }

    /// Whether the offer has the names and the CA of its own certificate, as far as the config
    /// leaves those open.
    fn is_continued_by(&self, offer: &Offer) -> bool {
        let (Some(own), Some(theirs)) = (&self.record.current, offer.document.issued()) else {
            return false;
        };

        let is_covered = |name| covers(&theirs.request.names, name);
        let keeps_names =
            !self.declaration.names().is_empty() || own.request.names.iter().all(is_covered);
        let keeps_ca =
            !self.declaration.receives_from.is_empty() || theirs.directory == own.directory;
        keeps_names && keeps_ca
    }

    /// Whether some host can be expected to renew it.
    fn is_kept_up(&self, offer: &Offer) -> bool {
        match offer.senders {
            Senders::Running => true,
            Senders::LastSeen(seen_at) => {
                let issued = offer.document.issued();
                gone_at(seen_at, issued.map_or(Duration::MAX, Issued::lifetime)) > self.now
            }
            Senders::None => false,
        }
    }
}

fn describe(issued: &Issued) -> String {
    let names = text::some_of(&issued.request.names, NAMES_SHOWN);
    let directory = text::one_line(&issued.directory, 200);
    format!("{names} from {directory}")
}
