//! Reconciling what the folder and the outputs are said to hold with what was read there.

use crate::model::{LeafId, Record, ReissueReason, Stage, TargetId, Timestamp};
use crate::pki::{Leaf, covers};
use crate::plan::{Declaration, delivery};

pub enum FileContent {
    Nothing,
    Certificate(Box<Leaf>),
    /// Something that names no certificate, such as a key.
    Opaque,
}

/// State format 1 has only the ends of the certificates that its targets hold.
pub fn lacks_leaf(record: &Record) -> bool {
    let files = record.deliveries.get(&TargetId::Files);
    record.current.is_some()
        && files.is_some_and(|files| files.done.is_some() && files.certificate.is_none())
}

/// Names the current revision's `leaf` for each target that has it.
pub fn add_leaf(record: &mut Record, declaration: &Declaration, leaf: &Leaf) {
    let current = record.current.as_ref();
    if current.is_none_or(|current| current.fingerprint != leaf.fingerprint) {
        return;
    }

    let id = Some(LeafId::of(&leaf.der));
    delivery::change::credit_import(record, declaration, id);
    for wanted in delivery::wanted(declaration, record) {
        if let Some(delivery) = record.deliveries.get_mut(&wanted.target)
            && delivery.done == Some(wanted.content)
            && delivery.in_use_until.is_some()
        {
            delivery.certificate = id;
        }
    }
}

/// A file that an inspection has found damaged holds nothing until it is written again.
pub fn forget_damaged(record: &mut Record, seen: &Record) {
    if record.current != seen.current {
        return;
    }

    for (target, delivery) in &mut record.deliveries {
        let was_done = seen
            .deliveries
            .get(target)
            .is_some_and(|seen| seen.done.is_some());
        if target.stage().writes_files() && was_done && delivery.done.is_none() {
            delivery.forget_holding();
        }
    }
}

/// During a pause the operator may put anything into the files. It is not repaired, but a
/// certificate there counts as in use.
pub fn found_in_pause(
    record: &mut Record,
    target: &TargetId,
    content: &FileContent,
    now: Timestamp,
) {
    let Some(current) = &record.current else {
        return;
    };
    let has_no_key =
        target.stage() == Stage::Install && record.reissue_reason == Some(ReissueReason::KeyLost);
    let is_usable = |leaf: &Leaf| {
        if leaf.fingerprint == current.fingerprint {
            return !has_no_key;
        }
        let mut names = current.request.names.iter();
        names.all(|name| covers(&leaf.names, name))
    };

    let delivery = record.deliveries.entry(target.clone()).or_default();
    match content {
        FileContent::Certificate(leaf) if is_usable(leaf) => {
            let found = Some(LeafId::of(&leaf.der));
            if delivery.certificate != found {
                delivery.done = None;
                delivery.certificate = found;
                delivery.in_use_until = Some(leaf.not_after);
                delivery.checked_at = Some(now);
            }
        }
        FileContent::Certificate(_) | FileContent::Nothing => delivery.forget_holding(),
        FileContent::Opaque => {
            delivery.in_use_until.get_or_insert(current.not_after);
        }
    }
}
