//! Asks the server itself what an edit has changed. No reader of configs knows every case.
//!
//! `questions` says what is asked, and what each answer must be. `client` asks, and `answer` tells
//! a difference from what changes by itself.

mod answer;
mod client;
mod questions;
mod redirects;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use self::answer::Answer;
use self::client::Client;
pub(super) use self::client::{Endpoint, Question};
pub(super) use self::questions::{Edited, as_host};
use super::inspect::leaf_at;
use crate::model::{CertificateName, Fingerprint, Problem};

/// Few enough for a small server, which has its visitors too.
const CONCURRENT_REQUESTS: usize = 8;
/// The pauses before each try. The last lets a clock on the page move on.
const PAUSES_IN_MILLISECONDS: [u64; 7] = [0, 0, 0, 0, 0, 300, 900];
/// After the server has said that it gets too many requests.
const BUSY_PAUSE: Duration = Duration::from_secs(1);
const TRIES_WHEN_BUSY: usize = 3;
/// So many pages are asked for again one by one.
const BUSY_PAGE_LIMIT: usize = 20;

/// What the server must answer after an edit. The default asks nothing.
#[derive(Default)]
pub(super) struct Proof {
    checks: Vec<Check>,
    client: Client,
    /// Where a redirect is followed to: our own names, and only on this server.
    endpoints: Vec<Endpoint>,
}

struct Check {
    question: Question,
    page: ExpectedPage,
    /// The files of the certificates that may be served. With none, any that is as good as before.
    certificates: Vec<PathBuf>,
    /// Whose name it is.
    owner: Option<CertificateName>,
    /// The names of that certificate.
    own_names: Vec<String>,
}

enum ExpectedPage {
    AsBefore,
    /// As this one was before the edit.
    AsOverHttp(Question),
    RedirectToHttps,
    NoNewLoop,
    Any,
}

/// The answers from before the edit.
#[derive(Default)]
pub(super) struct Before {
    answers: BTreeMap<Question, Answer>,
    /// Those in our files, which a daemon may renew meanwhile.
    leaves: BTreeMap<PathBuf, Fingerprint>,
}

pub(super) struct Difference {
    pub owner: Option<CertificateName>,
    pub problem: Problem,
    pub kind: DifferenceKind,
    /// The question, and the one whose answer it was held against.
    question: Question,
    reference: Option<Question>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DifferenceKind {
    Page,
    /// The server says that it gets too many requests.
    Busy,
    /// The edit is not in effect.
    Certificate,
}

impl Check {
    fn reference(&self) -> Option<&Question> {
        match &self.page {
            ExpectedPage::AsOverHttp(plain) => Some(plain),
            ExpectedPage::Any => None,
            _ => Some(&self.question),
        }
    }

    fn difference(&self, kind: DifferenceKind, problem: Problem) -> Difference {
        Difference {
            owner: self.owner.clone(),
            problem,
            kind,
            question: self.question.clone(),
            reference: self.reference().cloned(),
        }
    }
}

impl Proof {
    pub async fn ask_before(&self) -> Before {
        let questions: BTreeSet<_> = self.checks.iter().filter_map(Check::reference).collect();
        let asked = stream::iter(questions)
            .map(async |question| (question.clone(), self.client.ask(question).await));
        Before {
            answers: asked.buffer_unordered(CONCURRENT_REQUESTS).collect().await,
            leaves: self.leaves(),
        }
    }

    pub async fn compare(&self, before: &Before) -> Vec<Difference> {
        let leaves = self.leaves();
        let judged = stream::iter(&self.checks).map(|check| self.judge(check, before, &leaves));
        let verdicts: Vec<_> = judged.buffered(CONCURRENT_REQUESTS).collect().await;

        let mut differences = Vec::new();
        let mut busy_pages = 0;
        for difference in verdicts.into_iter().flatten() {
            if difference.kind == DifferenceKind::Busy {
                busy_pages += 1;
                if busy_pages > BUSY_PAGE_LIMIT || self.is_only_limited(&difference).await {
                    continue;
                }
            }
            differences.push(difference);
        }
        differences
    }

    /// Whether the page comes when it is asked for alone, or the one that it was held against is
    /// refused as well.
    async fn is_only_limited(&self, difference: &Difference) -> bool {
        for _ in 0..TRIES_WHEN_BUSY {
            sleep(BUSY_PAUSE).await;
            if !self.client.ask(&difference.question).await.is_busy() {
                return true;
            }
        }
        match &difference.reference {
            Some(other) if *other != difference.question => self.client.ask(other).await.is_busy(),
            _ => false,
        }
    }

    pub fn has_met_a_limit(&self) -> bool {
        self.client.was_refused.get()
    }

    /// The certificates' own first pages that gave no answer to compare with.
    pub fn unproved(&self, before: &Before) -> Vec<Problem> {
        let own = self.checks.iter().filter(|check| check.owner.is_some());
        let references = own
            .filter_map(Check::reference)
            .filter(|question| question.path == "/");
        let slow = references.filter(|question| before.answers[*question].has_timed_out());
        let urls: BTreeSet<_> = slow.map(Question::url).collect();

        let warning = |url| {
            Problem::new(format!(
                "{url} did not answer in time, so it was not compared"
            ))
        };
        urls.into_iter().map(warning).collect()
    }

    /// Once the edit is put back: whether a page is no longer what it was, even so. The server may
    /// have loaded an edit of the operator's with ours.
    pub async fn has_moved_on(&self, before: &Before, differences: &[Difference]) -> bool {
        let references = differences
            .iter()
            .filter_map(|difference| difference.reference.as_ref());
        let asked = stream::iter(references).map(async |question| {
            let now = self.client.ask(question).await;
            before
                .answers
                .get(question)
                .is_some_and(|old| !old.is_among(&[now]))
        });
        asked
            .buffer_unordered(CONCURRENT_REQUESTS)
            .any(async |has_changed| has_changed)
            .await
    }

    fn leaves(&self) -> BTreeMap<PathBuf, Fingerprint> {
        let paths: BTreeSet<_> = self
            .checks
            .iter()
            .flat_map(|check| &check.certificates)
            .collect();
        let leaf = |path: &PathBuf| Some((path.clone(), leaf_at(path)?.fingerprint));
        paths.into_iter().filter_map(leaf).collect()
    }

    async fn judge(
        &self,
        check: &Check,
        before: &Before,
        leaves: &BTreeMap<PathBuf, Fingerprint>,
    ) -> Option<Difference> {
        let old = check
            .reference()
            .and_then(|question| before.answers.get(question));
        let is_compared = matches!(
            check.page,
            ExpectedPage::AsBefore | ExpectedPage::AsOverHttp(_)
        );
        let has_certificate_to_see = !check.certificates.is_empty() && check.question.path == "/";
        if is_compared && old.is_some_and(Answer::is_silence) && !has_certificate_to_see {
            return None;
        }
        let known = |path| [leaves.get(path), before.leaves.get(path)];
        let ours: Vec<_> = check
            .certificates
            .iter()
            .flat_map(known)
            .flatten()
            .copied()
            .collect();

        let mut answers = Vec::new();
        let mut difference = None;
        for pause in PAUSES_IN_MILLISECONDS {
            if pause > 0 {
                sleep(Duration::from_millis(pause)).await;
            }
            let answer = self.client.ask(&check.question).await;
            let is_in_vain = answer.is_busy() || (answer.has_timed_out() && !answers.is_empty());
            answers.push(answer);

            difference = match compare_certificate(check, old, &answers, &ours) {
                None => Some(self.compare_page(check, old, &answers).await?),
                found => found,
            };
            if is_in_vain {
                break;
            }
        }
        difference
    }

    async fn compare_page(
        &self,
        check: &Check,
        old: Option<&Answer>,
        answers: &[Answer],
    ) -> Option<Difference> {
        let question = &check.question;
        let new = answers.last()?;
        let problem = match (&check.page, old) {
            (ExpectedPage::RedirectToHttps | ExpectedPage::NoNewLoop, Some(old))
                if old.is_redirect()
                    && old.is_among(answers)
                    && !old.hides_page(question, &check.own_names) =>
            {
                return None;
            }
            (ExpectedPage::RedirectToHttps, _) => self.check_redirect(check, new).await?,
            (ExpectedPage::NoNewLoop, _) => self.follow(check, new).await?.problem,
            // Plain HTTP showed no page, so there is none to compare.
            (ExpectedPage::AsOverHttp(plain), Some(old))
                if old.hides_page(plain, &check.own_names) =>
            {
                if new.is_silence() {
                    two_answers(question, "over HTTP", old, new)
                } else {
                    self.follow(check, new).await?.problem
                }
            }
            (_, Some(old)) if old.is_among(answers) => return None,
            (ExpectedPage::AsBefore, Some(old)) => two_answers(question, "before", old, new),
            (_, Some(old)) => two_answers(question, "over HTTP", old, new),
            (_, None) => return None,
        };

        let kind = if new.is_busy() {
            DifferenceKind::Busy
        } else {
            DifferenceKind::Page
        };
        Some(check.difference(kind, problem))
    }
}

fn compare_certificate(
    check: &Check,
    old: Option<&Answer>,
    answers: &[Answer],
    ours: &[Fingerprint],
) -> Option<Difference> {
    let question = &check.question;
    let new = answers.last()?;
    let leaf = new.leaf.as_ref()?;

    if !ours.is_empty() && !ours.contains(&leaf.fingerprint) {
        let what = format!("{question} is not served with the certificate that its site names");
        return Some(check.difference(DifferenceKind::Certificate, Problem::new(what)));
    }

    let was_valid = old?.leaf.as_ref()?.is_for_name;
    if ours.is_empty() && was_valid && !leaf.is_for_name {
        let what =
            format!("{question} answers differently: its certificate is no longer for its name");
        let fix = format!("add {} to the certificate's names", question.name);
        return Some(check.difference(DifferenceKind::Page, Problem::new(what).with_fix(fix)));
    }
    None
}

fn two_answers(question: &Question, when: &str, old: &Answer, new: &Answer) -> Problem {
    let [old, new] = old.contrast(new);
    Problem::new(format!(
        "{question} answers differently:\n  {when}: {old}\n  after the edit: {new}"
    ))
}

/// Fails unless the page is exactly this text, or the address is not this host's.
pub(super) async fn serves(question: &Question, text: &str) -> Result<(), Problem> {
    let answer = Client::default().ask(question).await;
    if answer.is_elsewhere() || answer.is_exactly(text) {
        return Ok(());
    }
    Err(Problem::new(format!(
        "a request for a test token got {answer}"
    )))
}
