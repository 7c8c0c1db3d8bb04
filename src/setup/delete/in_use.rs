//! What would still need a certificate's files once our own lines are gone.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Config;
use crate::model::{CertificateName, Problem, Record, text};
use crate::store::files::StateDir;
use crate::web_server::{self, SURVEY_LIMIT, SurveyRequest};

const PLACES_SHOWN: usize = 4;

/// The reasons for which `remove` would refuse them, after the `detach` that gives this `diff`.
pub(super) async fn find(
    config: &Config,
    names: &[CertificateName],
    diff: &str,
) -> Result<Vec<Problem>, Problem> {
    let state = StateDir::new(&config.state_dir);
    let mut config_after = config.clone();
    let mut undeclared = Vec::new();
    for name in names {
        config_after.certificates.remove(name);
        let record = Record {
            owned: state.folder(name).ledger()?.unwrap_or_default(),
            ..Record::default()
        };
        undeclared.push((name.clone(), Arc::new(record)));
    }

    let config_after = Arc::new(config_after);
    let request = SurveyRequest {
        config: config_after.clone(),
        undeclared: undeclared.clone(),
        earlier: Arc::default(),
        limit: SURVEY_LIMIT,
    };
    let survey = web_server::survey(request).await;
    let our_lines = removed_lines(diff);

    let mut problems = Vec::new();
    for (name, record) in &undeclared {
        let outputs: Vec<PathBuf> = record.owned.outputs.keys().cloned().collect();
        let folder = state.folder(name);
        let mut places = survey.places_naming(name);
        places.extend(web_server::places_naming(
            &config.services,
            &folder,
            &outputs,
        ));
        places.retain(|place| !our_lines.contains(place));

        if !places.is_empty() {
            problems.push(still_named(name, &places));
        } else if let Some(successor) = successor_with_sites(&config_after, record) {
            problems.push(renamed(name, successor));
        }
    }
    Ok(problems)
}

/// After a rename, the lines that were written for the old name serve the new one.
fn successor_with_sites<'a>(config: &Config, record: &'a Record) -> Option<&'a CertificateName> {
    let successor = record.owned.renamed_to.as_ref()?;
    let certificate = config.certificates.get(successor)?;
    certificate.web_server.is_some().then_some(successor)
}

/// A server whose config names a missing file does not start.
fn still_named(name: &CertificateName, places: &BTreeSet<String>) -> Problem {
    let places = text::some_of(places, PLACES_SHOWN);
    let what = format!("{name}: its files are named in {places}, which certkeeper did not write");
    Problem::new(what).with_fix(format!("edit that, then run: certkeeper delete {name}"))
}

fn renamed(name: &CertificateName, successor: &CertificateName) -> Problem {
    let what = format!("{name} was renamed to {successor}, whose sites could lose HTTPS");
    Problem::new(what).with_fix(format!(
        "run: certkeeper attach {successor} && certkeeper remove {name}"
    ))
}

/// The lines that a unified diff takes out, each as `file:line`.
fn removed_lines(diff: &str) -> BTreeSet<String> {
    let mut places = BTreeSet::new();
    let mut path = "";
    // The numbers of the old file's lines that the hunk has yet to show.
    let mut numbers = 0..0;

    for line in diff.lines() {
        if numbers.is_empty() {
            if let Some(header) = line.strip_prefix("--- ") {
                path = header.split('\t').next().unwrap_or_default();
            } else if let Some((first, count)) = old_lines_of_hunk(line) {
                numbers = first..first + count;
            }
        } else if line.starts_with(['-', ' '])
            && let Some(number) = numbers.next()
            && line.starts_with('-')
        {
            places.insert(format!("{path}:{number}"));
        }
    }
    places
}

/// The first line and the count, from `@@ -FIRST,COUNT …`.
fn old_lines_of_hunk(header: &str) -> Option<(usize, usize)> {
    let range = header.strip_prefix("@@ -")?.split(' ').next()?;
    let (first, count) = range.split_once(',').unwrap_or((range, "1"));
    Some((first.parse().ok()?, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_lines_have_their_numbers_in_the_old_file() {
        let diff = r"--- /a
+++ /a
@@ -4,4 +4,3 @@
 kept
-ours
+theirs
--- like a header
 kept
--- /b
+++ /b
@@ -1 +0,0 @@
-ours
\ No newline at end of file
";
        assert_eq!(
            Vec::from_iter(removed_lines(diff)),
            ["/a:5", "/a:6", "/b:1"]
        );
    }
}
