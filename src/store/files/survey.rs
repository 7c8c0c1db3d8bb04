//! Reading what a certificate's folder really holds, and letting that correct its record.

use std::fs;
use std::path::Path;

use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstatat};

use super::layout::{Folder, KEY, LINKED, META};
use super::{Stored, folder, ledger, read_if_present, revision};
use crate::model::{
    Attempt, Fingerprint, Issued, OwnedResources, Record, ReissueReason, Request, Revision,
    TargetId, Timestamp,
};
use crate::os::file;
use crate::os::file::FileError;
use crate::plan::Source;

const STAMPED: [&str; 6] = [
    "current/cert.pem",
    "current/chain.pem",
    "current/fullchain.pem",
    "current/privkey.pem",
    "current/meta.json",
    ".",
];

/// What the reader may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Everything. With the exact access that the keys should have; with `None`, any group may read them.
    Owner(Option<file::Access>),
    /// Neither keys, nor the ledger, nor an order.
    Public,
}

#[derive(Debug)]
pub struct Survey {
    /// The highest number that the folder shows was ever used.
    highest: Revision,
    /// The revision that should be current.
    current: Revision,
    stored: Option<Stored>,
    has_key: bool,
    /// What `Folder::install` would repair.
    flaw: Option<String>,
    /// An installation is pending anyway, so files that are not as they should be are no damage.
    awaits_installation: bool,
    /// The current key was reported as compromised when another revision was revoked.
    has_compromised_key: bool,
    /// `None` if the reader may not see it.
    ledger: Option<OwnedResources>,
    /// An attempt has left its folder, with or without an order.
    has_begun: bool,
    pending: Option<Attempt>,
    stamp: Option<Fingerprint>,
}

impl Folder {
    /// Stands for the state of all that a server reads, by a few `stat` calls. `None` if any of it is
    /// missing. The folder's own time moves whenever a link, a revision or the ledger changes.
    pub fn stamp(&self) -> Option<Fingerprint> {
        // Opened once, since walking its path costs more than the rest of a `stat`.
        let folder = open(self.path(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let mut facts = Vec::with_capacity(6 * 5 * 8);
        for name in STAMPED {
            let found = fstatat(&folder, name, AtFlags::empty()).ok()?;
            let numbers: [i128; 5] = [
                found.st_ino.into(),
                found.st_size.into(),
                found.st_mode.into(),
                found.st_ctime.into(),
                found.st_ctime_nsec.into(),
            ];
            numbers
                .iter()
                .for_each(|number| facts.extend_from_slice(&(*number as u64).to_le_bytes()));
        }
        Some(Fingerprint::of(facts))
    }

    /// The stamp to keep for a folder that is whole. An order's files change without moving the folder's time.
    pub fn lasting_stamp(&self) -> Option<Fingerprint> {
        self.stamp().filter(|_| !self.next().exists())
    }

    pub fn survey(&self, record: &Record, access: Access) -> Result<Survey, FileError> {
        let stamp = self.lasting_stamp();
        let is_owner = access != Access::Public;
        let highest = self.highest_revision()?;
        let ledger = if is_owner {
            Some(self.ledger()?.unwrap_or_default())
        } else {
            None
        };
        let latest = highest.max(record.counter);
        let rollback = ledger
            .as_ref()
            .unwrap_or(&record.owned)
            .rollback
            .filter(|rollback| rollback.counter == latest);
        let current = rollback.map_or(latest, |rollback| rollback.to);

        let stored = if is_owner {
            self.load(current)?
        } else {
            self.load_public(current)?
        };
        let has_key = stored.as_ref().is_some_and(|it| {
            it.is_whole() || (!is_owner && self.revision(current).join(KEY).exists())
        });
        let flaw = match &stored {
            Some(stored) if has_key => self.flaw(current, stored, record, access)?,
            _ => Some("its files are missing".into()),
        };
        let pending = if is_owner {
            self.pending_attempt()?
        } else {
            None
        };
        let has_begun = is_owner && self.next().exists();
        let revoked = stored
            .as_ref()
            .map(|stored| self.compromised_with(stored.chain.leaf()))
            .transpose()?
            .flatten();
        Ok(Survey {
            highest,
            current,
            stored,
            has_key,
            flaw,
            awaits_installation: false,
            has_compromised_key: revoked.is_some_and(|revoked| revoked != current),
            ledger,
            has_begun,
            pending,
            stamp,
        })
    }

    fn flaw(
        &self,
        revision: Revision,
        stored: &Stored,
        record: &Record,
        access: Access,
    ) -> Result<Option<String>, FileError> {
        let place = self.revision(revision);
        let damaged = |path: &Path| Ok(Some(format!("{} was missing or altered", path.display())));
        for (path, bytes) in revision::contents(&place, None, &stored.chain)? {
            if read_if_present(&path)? != Some(bytes) {
                return damaged(&path);
            }
        }
        if revision != Revision::PLACEHOLDER {
            let leaf = stored.chain.leaf();
            let known = record
                .current
                .as_ref()
                .filter(|it| (it.revision, it.fingerprint) == (revision, leaf.fingerprint));
            match known.or(stored.issued.as_ref()) {
                Some(issued) if self.has_intact_meta(issued, &stored.chain)? => {}
                _ => return damaged(&place.join(META)),
            }
        }
        if self.linked() != Some(revision) {
            return damaged(&self.path().join("current"));
        }
        for name in LINKED
            .into_iter()
            .filter(|name| *name != KEY || !stored.is_keyless())
        {
            if fs::read_link(self.path().join(name)).ok() != Some(Path::new("current").join(name)) {
                return damaged(&self.path().join(name));
            }
        }
        let key = place.join(KEY);
        match (access, fs::metadata(&key)) {
            (Access::Owner(Some(access)), Ok(found)) if !folder::has_access(&found, access) => Ok(
                Some(format!("{} had the wrong group or mode", key.display())),
            ),
            _ => Ok(self
                .wrong_modes()?
                .first()
                .map(|it| format!("{} had mode {:04o}", it.path.display(), it.found))),
        }
    }
}

impl Survey {
    pub fn awaiting_installation(self, awaits_installation: bool) -> Self {
        Self {
            awaits_installation,
            ..self
        }
    }

    /// Corrects the record, and says what had to be corrected. `source` is the first declared issuer, which
    /// is assumed for a certificate of whose request nothing is known any more.
    pub fn correct(
        self,
        record: &mut Record,
        source: Option<&Source>,
        now: Timestamp,
    ) -> Vec<String> {
        let mut repairs = Vec::new();
        let was_installed = !self.awaits_installation
            && record
                .deliveries
                .get(&TargetId::Files)
                .is_some_and(|files| files.done.is_some());
        let known = record.current.as_ref().map(|current| current.fingerprint);

        match self
            .stored
            .filter(|_| self.current != Revision::PLACEHOLDER)
        {
            Some(stored) if known != Some(stored.chain.leaf().fingerprint) => {
                let issued = stored
                    .issued
                    .clone()
                    .unwrap_or_else(|| guess(&stored, self.current, source));
                // An issuance and a rollback both write their files just before they tell the store.
                let is_new = record
                    .attempt
                    .as_ref()
                    .is_some_and(|attempt| attempt.revision <= issued.revision);
                let is_rollback = known.is_some() && issued.revision < record.counter;
                if !is_new && !is_rollback {
                    repairs.push(format!(
                        "revision {} was missing from the store; read it from its files",
                        issued.revision
                    ));
                }
                match issued.revision > record.counter {
                    true => record.advance_to(issued, now),
                    false => record.switch_to(issued, now),
                }
            }
            _ => {}
        }
        if self.highest > record.counter {
            record.counter = self.highest;
            record.changed_at = now;
            record.owe_hooks_and_reloads();
        }
        match (
            record.current.is_some() && !self.has_key,
            record.reissue_reason,
        ) {
            (true, Some(ReissueReason::KeyLost))
            | (false, None | Some(ReissueReason::RootLost)) => {}
            (true, _) => {
                repairs.push(format!(
                    "the private key or the certificate of revision {} is lost",
                    self.current
                ));
                record.reissue_reason = Some(ReissueReason::KeyLost);
            }
            (false, Some(ReissueReason::KeyLost)) => record.reissue_reason = None,
        }
        record.forced |= self.has_compromised_key;

        if let Some(pending) = self
            .pending
            .filter(|pending| pending.revision == record.counter.next())
        {
            // If the store's last attempt has this ID and is not open, it was closed on purpose.
            let is_other = pending.number != record.attempts;
            if record
                .attempt_mut(pending.number)
                .map_or(is_other, |open| open.order.is_none())
            {
                record.attempts = pending.number;
                record.attempt = Some(Box::new(pending));
            }
        }
        // The key of a first attempt that the store has lost needs a record, or nothing would ever delete it.
        record.attempts = record.attempts.max(self.has_begun.into());

        let mut is_whole = self.flaw.is_none();
        if let Some(kept) = self.ledger {
            ledger::merge(&mut record.owned, &kept, record.counter);
            is_whole &= record.owned.lasting() == kept;
        }
        record.stamp = self.stamp.filter(|_| is_whole);
        if !is_whole && was_installed && record.reissue_reason != Some(ReissueReason::KeyLost) {
            record.deliveries.entry(TargetId::Files).or_default().done = None;
            let is_same = known == record.current.as_ref().map(|current| current.fingerprint);
            if let Some(flaw) = self.flaw.filter(|_| is_same) {
                record.changed_at = now;
                repairs.push(flaw);
            }
        }
        repairs
    }
}

fn guess(stored: &Stored, revision: Revision, source: Option<&Source>) -> Issued {
    let leaf = stored.chain.leaf();
    let declared = source
        .map(|source| source.request.clone())
        .unwrap_or_default();
    let request = Request {
        names: leaf.names.clone(),
        key_type: leaf.key_type.unwrap_or(declared.key_type),
        external_key: None,
        ..declared
    };
    let (issuer, directory) = source
        .map(|source| (source.issuer.clone(), source.directory.clone()))
        .unwrap_or_default();
    leaf.issued(revision, request, issuer, directory, leaf.not_before)
}
