//! The edits of one `add`, for many certificates at once. One that is refused stops no other.

use std::collections::HashSet;
use std::mem;

use crate::command::Console;
use crate::config::Config;
use crate::model::{CertificateName, Problem, text};
use crate::setup::edits;
use crate::web_server::{self, Mode, Options, Receipt, Report, Scope};

/// After so many certificates have failed alone and in a row, the cause is not theirs.
const FAILURES_IN_A_ROW: usize = 3;

pub(super) struct SiteEdits<'a> {
    console: &'a dyn Console,
    config: &'a Config,
    /// Those that have passed every step so far.
    pub names: Vec<CertificateName>,
    /// Of the edits that were only drafted.
    pub diff: String,
    pub is_stopped: bool,
    /// Whether an edit could not even be drafted.
    pub is_misuse: bool,
    receipts: Vec<Receipt>,
}

impl<'a> SiteEdits<'a> {
    pub fn new(console: &'a dyn Console, config: &'a Config, names: Vec<CertificateName>) -> Self {
        Self {
            console,
            config,
            names,
            diff: String::new(),
            is_stopped: false,
            is_misuse: false,
            receipts: Vec::new(),
        }
    }

    /// Edits for all at once. A failure that names no certificate is narrowed down by halves.
    pub async fn make(&mut self, options: Options) {
        let mut batches = vec![mem::take(&mut self.names)];
        let mut failures = 0;
        while let Some(mut batch) = batches.pop() {
            if batch.is_empty() || failures == FAILURES_IN_A_ROW {
                continue;
            }

            let mut report = web_server::attach(self.config, &batch, options).await;
            edits::show_warnings(self.console, &mem::take(&mut report.recovered));
            if report.was_interrupted {
                edits::show_problems(self.console, &report);
                self.names.clear();
                return;
            }

            if report.problems.is_empty() {
                failures = 0;
                self.accept(batch, report, options);
            } else if batch.len() > 1 && !report.refused.is_empty() {
                for (name, problem) in &report.refused {
                    edits::show_problem(self.console, problem);
                    batch.retain(|other| other != name);
                }
                batches.push(batch);
            } else if batch.len() > 1 && options.mode != Mode::Check {
                let second_half = batch.split_off(batch.len() / 2);
                batches.extend([second_half, batch]);
            } else {
                failures += usize::from(report.refused.is_empty());
                self.is_misuse |= !report.has_planned;
                edits::show_problems(self.console, &report);
            }
        }
    }

    fn accept(&mut self, mut batch: Vec<CertificateName>, mut report: Report, options: Options) {
        if options.mode == Mode::Apply {
            if options.scope != Scope::All {
                report.deferred.clear();
            }
            edits::show(self.console, &report);
            batch.retain(|name| !report.deferred.contains(name));
        }

        self.names.extend(batch);
        self.diff += &report.diff;
        self.is_stopped = !report.stopped.is_empty();
        self.receipts.extend(report.receipts);
    }

    /// If all have failed, every byte is put back. Otherwise their lines are taken out, unless they
    /// had some before.
    pub async fn put_back(
        &self,
        failed: &[CertificateName],
        had_edits: &HashSet<CertificateName>,
    ) -> Result<(), Problem> {
        let mut reverted = Ok(());
        if self.names.is_empty() {
            reverted = self.revert().await;
            if reverted.is_ok() {
                return Ok(());
            }
        }

        let mut new = failed.to_vec();
        new.retain(|name| !had_edits.contains(name));
        if new.is_empty() {
            return reverted
                .map_err(|problem| problem.context("the edits stay in the server's config"));
        }

        let report = web_server::detach(self.config, &new, false).await;
        let Some(cause) = report.problems.first() else {
            return Ok(());
        };
        let words: Vec<_> = new.iter().map(CertificateName::as_str).collect();
        let what = format!(
            "the edits for {} stay in the server's config ({cause})",
            text::count(new.len(), "certificate")
        );
        Err(Problem::new(what).with_fix(format!(
            "to remove them, run: certkeeper detach {}",
            words.join(" ")
        )))
    }

    async fn revert(&self) -> Result<(), Problem> {
        for receipt in self.receipts.iter().rev() {
            web_server::revert(self.config, receipt).await?;
        }
        Ok(())
    }
}
