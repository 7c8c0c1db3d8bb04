//! Writes a draft, and puts everything back unless the server takes it and answers as it should.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::control::Server;
use super::journal::{Attached, Change, Journal, Unfinished};
use super::plan::{Refusal, Refusals};
use super::proof::{Before, Difference, DifferenceKind, Proof};
use super::self_test::{PATIENCE, Routes};
use super::tree;
use super::write::{is_our_write, rewrite};
use crate::delivery::target::Reloaded;
use crate::model::{Problem, text};
use crate::os::file::{self, At};
use crate::os::signals::Signals;

/// Long enough for another command to test and reload a large config, and to put it back.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a server that has loaded its config may take to serve a token.
const ROUTE_PATIENCE: Duration = Duration::from_secs(2);

/// Lets a limit on requests forget ours, before those of the CA come.
const LIMIT_PAUSE: Duration = Duration::from_secs(5);

/// The right to edit one server's config.
pub(super) struct Transaction<'a> {
    server: Server<'a>,
    journal: &'a Journal,
    pub was_interrupted: Cell<bool>,
    _lock: File,
}

/// A finished draft, and what the server must do with it.
#[derive(Default)]
pub(super) struct PlannedEdit {
    pub changes: Vec<Change>,
    /// The journal's content after the edit.
    pub attached: Attached,
    pub routes: Routes,
    pub proof: Proof,
    /// Whether the edit stays although a page differs.
    pub is_forced: bool,
    pub precedes_order: bool,
}

/// What became of an edit that the server has loaded.
enum Verdict {
    /// With what was not proved, or differs.
    Kept(Vec<Problem>),
    PutBack(Vec<Difference>),
    /// It was put back, but the pages that it was held against were out of date.
    Undecided(Vec<Difference>),
}

impl<'a> Transaction<'a> {
    /// Locks the folder of the server's main file. Call [`Self::recover`] next.
    pub async fn begin(server: Server<'a>, journal: &'a Journal) -> Result<Self, Problem> {
        Ok(Self {
            _lock: lock_folder(server.main.parent().unwrap_or(server.main)).await?,
            server,
            journal,
            was_interrupted: Cell::new(false),
        })
    }

    /// Undoes an edit that was interrupted, and returns what to say of that.
    pub async fn recover(&self) -> Result<Vec<Problem>, Problem> {
        let Some(unfinished) = self.journal.unfinished()? else {
            return Ok(Vec::new());
        };
        self.take_back(&unfinished).await?;

        let mut notices = vec![Problem::new(format!(
            "took back an interrupted edit of the config of {}",
            self.server.kind
        ))];
        for change in &unfinished.changes {
            if tree::read(&change.path).is_ok_and(|text| text != change.before) {
                let what = format!(
                    "{} was edited since, so it may keep lines of certkeeper's that were never proved",
                    text::path(&change.path)
                );
                notices.push(
                    Problem::new(what).with_fix(
                        "check the site, or `detach` its certificate and `attach` it again",
                    ),
                );
            }
        }
        Ok(notices)
    }

    pub async fn take_back(&self, edit: &Unfinished) -> Result<(), Problem> {
        self.restore_files(edit)?;
        // The files are as they were, whether or not the server ever read the new ones.
        if let Ok(took) = self.server.test().await {
            let _ = self.server.reload_and_wait(took).await;
        }
        Ok(())
    }

    /// Has the server test the edit, and puts it back. The server loads nothing.
    pub async fn try_out(&self, edit: &PlannedEdit) -> Result<(), Problem> {
        let unfinished = self.enter(edit)?;
        let tested = self.write_and_test(edit).await;
        self.restore_files(&unfinished)?;

        match tested {
            Ok(_) => Ok(()),
            Err(error) => Err(self.server.blame(error).await),
        }
    }

    /// For files that the server does not read, as those of a disabled site.
    pub fn write_only(&self, edit: &PlannedEdit) -> Result<(), Problem> {
        let unfinished = self.enter(edit)?;
        if let Err(error) = self.write(edit) {
            self.restore_files(&unfinished)?;
            return Err(error);
        }
        self.journal.clear_unfinished()
    }

    /// Returns the differences of an edit that is kept in spite of them.
    pub async fn commit(&self, edit: &PlannedEdit) -> Result<Vec<Problem>, Refusals> {
        let mut verdict = self.prove(edit).await?;
        if matches!(verdict, Verdict::Undecided(_)) {
            verdict = self.prove(edit).await?;
        }

        match verdict {
            Verdict::Kept(warnings) => Ok(warnings),
            Verdict::PutBack(differences) | Verdict::Undecided(differences) => {
                let may_force = differences.iter().all(Difference::may_be_kept);
                let mut refusals = Difference::one_for_each_owner(differences);
                refusals.push(self.put_back_notice(may_force));
                Err(Refusals(refusals))
            }
        }
    }

    async fn prove(&self, edit: &PlannedEdit) -> Result<Verdict, Refusals> {
        let before = edit.proof.ask_before().await;
        let mut signals = Signals::catch()
            .map_err(|error| Problem::new(error).context("cannot catch signals"))?;
        let unfinished = self.enter(edit)?;

        let took = match self.write_and_test(edit).await {
            Ok(took) => took,
            Err(error) => {
                let restored = self.restore_files(&unfinished);
                return Err(self.failure(self.server.blame(error).await.into(), restored));
            }
        };
        let compared = tokio::select! {
            compared = self.load_and_compare(edit, took, &before) => compared,
            _ = signals.next() => {
                self.was_interrupted.set(true);
                Err(Problem::new("interrupted").into())
            }
        };
        let differences = match compared {
            Ok(differences) => differences,
            Err(refusals) => return Err(self.failure(refusals, self.take_back(&unfinished).await)),
        };

        let is_kept = |difference: &Difference| edit.is_forced && difference.may_be_kept();
        if differences.iter().all(is_kept) {
            self.journal.clear_unfinished()?;
            let kept = Difference::one_for_each_owner(differences).into_iter();
            let warnings = kept
                .map(|refusal| refusal.problem)
                .chain(edit.proof.unproved(&before));
            return Ok(Verdict::Kept(warnings.collect()));
        }

        if let Err(error) = self.take_back(&unfinished).await {
            let refusals = Refusals(Difference::one_for_each_owner(differences));
            return Err(self.failure(refusals, Err(error)));
        }
        if edit.proof.has_moved_on(&before, &differences).await {
            return Ok(Verdict::Undecided(differences));
        }
        Ok(Verdict::PutBack(differences))
    }

    async fn load_and_compare(
        &self,
        edit: &PlannedEdit,
        test_took: Duration,
        before: &Before,
    ) -> Result<Vec<Difference>, Refusals> {
        if self.load(edit, test_took).await? == Reloaded::Stopped {
            return Ok(Vec::new());
        }

        let differences = edit.proof.compare(before).await;
        if edit.precedes_order && edit.proof.has_met_a_limit() {
            sleep(LIMIT_PAUSE).await;
        }
        Ok(differences)
    }

    /// For a config that has our lines. The operator may have saved a name and not reloaded yet.
    pub async fn ensure_routes(&self, edit: &PlannedEdit) -> Result<(), Refusals> {
        if edit.routes.are_served().await {
            return Ok(());
        }

        let took = self.server.test_unchanged().await?;
        self.load(edit, took).await.map(drop)
    }

    async fn load(&self, edit: &PlannedEdit, test_took: Duration) -> Result<Reloaded, Refusals> {
        let (reloaded, is_seen) = self.server.reload_and_wait(test_took).await?;
        if reloaded == Reloaded::Done {
            let patience = if is_seen { ROUTE_PATIENCE } else { PATIENCE };
            edit.routes
                .wait_until_served(self.server.kind, patience)
                .await?;
        }
        Ok(reloaded)
    }

    fn enter(&self, edit: &PlannedEdit) -> Result<Unfinished, Problem> {
        let unfinished = Unfinished {
            changes: edit.changes.clone(),
            attached: self.journal.attached(),
        };
        self.journal.set_unfinished(&unfinished)?;
        Ok(unfinished)
    }

    fn write(&self, edit: &PlannedEdit) -> Result<(), Problem> {
        self.journal.set_attached(&edit.attached)?;
        for change in &edit.changes {
            if tree::read(&change.path)? != change.before {
                let path = text::path(&change.path);
                return Err(Problem::new(format!(
                    "{path} was changed by someone else just now"
                )));
            }
            rewrite(&change.path, &change.after)?;
        }
        Ok(())
    }

    /// Returns how long the test took.
    async fn write_and_test(&self, edit: &PlannedEdit) -> Result<Duration, Problem> {
        self.write(edit)?;
        let tested = self.server.test().await;
        tested.map_err(|error| {
            error.context(format!("{} refuses the edited config", self.server.kind))
        })
    }

    /// A file that someone has edited since is left alone. One that a crash has cut short is not.
    fn restore_files(&self, unfinished: &Unfinished) -> Result<(), Problem> {
        for change in unfinished.changes.iter().rev() {
            if let Some(found) = file::if_present(tree::read(&change.path))?
                && found != change.before
                && is_our_write(&found, change)
            {
                rewrite(&change.path, &change.before)?;
            }
        }
        self.journal.set_attached(&unfinished.attached)?;
        self.journal.clear_unfinished()
    }

    /// Why the edit failed, and then how the config was left.
    fn failure(&self, mut refusals: Refusals, restored: Result<(), Problem>) -> Refusals {
        refusals.0.push(match restored {
            Ok(()) => self.put_back_notice(false),
            Err(error) => Refusal::general(
                error
                    .context("putting the config back failed too")
                    .with_fix("after you fix that, run the same command again"),
            ),
        });
        refusals
    }

    fn put_back_notice(&self, may_force: bool) -> Refusal {
        let mut notice = Problem::new(format!(
            "the config of {} was put back as it was",
            self.server.kind
        ));
        if may_force {
            notice = notice.with_fix("if the difference is what you want, add --force");
        }
        Refusal::general(notice)
    }
}

impl Difference {
    fn may_be_kept(&self) -> bool {
        self.kind != DifferenceKind::Certificate
    }

    fn one_for_each_owner(mut differences: Vec<Self>) -> Vec<Refusal> {
        differences.sort_by(|one, other| one.owner.cmp(&other.owner));
        differences.dedup_by(|one, other| one.owner == other.owner);

        let refusal = |difference: Self| match &difference.owner {
            Some(owner) => Refusal::of(owner, difference.problem),
            None => Refusal::general(difference.problem),
        };
        differences.into_iter().map(refusal).collect()
    }
}

/// Waits for another command that has the lock.
pub async fn lock_folder(folder: &Path) -> Result<File, Problem> {
    let lock = File::open(folder).at("open", folder)?;
    let locked = async {
        while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            sleep(LOCK_POLL_INTERVAL).await;
        }
    };
    if timeout(LOCK_TIMEOUT, locked).await.is_err() {
        let what = format!("another command is editing {}", text::path(folder));
        return Err(Problem::new(what).with_fix("try again when it has ended"));
    }

    Ok(lock)
}
