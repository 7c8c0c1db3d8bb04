//! What all certificates depend on: the config's files, the state directory, and the way out for alerts.

use std::path::Path;

use nix::sys::statvfs::statvfs;
use nix::unistd::AccessFlags;

use super::exam::{Exam, on_disk};
use super::{Level, Subject, Verdict, needs};
use crate::config::Webhook;
use crate::model::text::some_of;
use crate::store::files::WrongMode;

/// One renewal writes a few dozen KiB, and the store grows by half a MiB at a time.
const FULL: u64 = 1 << 20;
/// For the store, and for whatever else fills the disk until somebody looks.
const NEARLY_FULL: u64 = 50 << 20;
/// Three revisions of five files each, and their folders and links.
const FILES_PER_CERTIFICATE: u64 = 25;
const BLOCK: u64 = 4096;

pub async fn check(exam: &Exam) {
    check_config(exam);
    let (state, certificates) = (exam.state.clone(), exam.config.certificates.len() as u64);
    let what = format!("the state directory {}", state.path().display());
    let mut verdicts = vec![super::needs::judge_folder(exam, "state", &what, state.path()).await];
    for folder in [state.certs(), state.store(), state.path().join("accounts")] {
        let verdict =
            super::needs::judge_folder(exam, "state", &folder.display().to_string(), &folder).await;
        if verdict.level == Level::Error
            && verdicts.iter().all(|verdict| verdict.level == Level::Ok)
        {
            verdicts = vec![verdict];
        }
    }
    let looked = on_disk(move || {
        state.format().map_err(|error| error.to_string())?;
        let modes = state
            .wrong_modes()
            .ok()
            .and_then(|wrong| judge_modes(&wrong));
        Ok(judge_space(state.path(), certificates)
            .into_iter()
            .chain(modes)
            .collect())
    });
    verdicts.extend(match looked.await {
        Ok(verdicts) => verdicts,
        Err(error) => {
            let verdict = Verdict::failed(
                "state",
                &error.to_string(),
                "use the release that wrote it, or correct `state_dir`",
            );
            vec![
                exam.unless_denied(
                    verdict,
                    &exam.state.path().join("format"),
                    AccessFlags::R_OK,
                )
                .await,
            ]
        }
    });
    verdicts.extend(
        check_alert(exam)
            .await
            .into_iter()
            .map(|verdict| verdict.at_worst(Level::Warning)),
    );
    exam.record(&Subject::Host, verdicts);
}

fn check_config(exam: &Exam) {
    let is_chosen = |name: &&_| exam.names.is_empty() || exam.names.contains(name);
    for file in &exam.config.set_aside {
        let mut subjects: Vec<_> = file
            .certificates
            .iter()
            .filter(is_chosen)
            .cloned()
            .map(Subject::Certificate)
            .collect();
        if subjects.is_empty() && exam.names.is_empty() {
            subjects.push(Subject::Host);
        }
        let Some(problem) = file.problems.first() else {
            continue;
        };
        let line = problem
            .line
            .as_ref()
            .map(|(number, _)| format!("line {number}: "))
            .unwrap_or_default();
        let message = format!(
            "{} is set aside, so nothing in it is renewed: {line}{}",
            file.file.display(),
            problem.message
        );
        let verdict = Verdict::error(
            "config",
            message,
            format!("{}; `certkeeper check` shows every error", problem.fix),
        );
        subjects
            .iter()
            .for_each(|subject| exam.record(subject, [verdict.clone()]));
    }
    if exam.config.certificates.is_empty() && exam.config.set_aside.is_empty() {
        let message = format!(
            "no certificate is declared in {}",
            exam.config.path.display()
        );
        exam.record(
            &Subject::Host,
            [Verdict::warning(
                "config",
                message,
                "`certkeeper add` declares one",
            )],
        );
    }
}

fn judge_modes(wrong: &[WrongMode]) -> Option<Verdict> {
    let level = if wrong.iter().any(WrongMode::exposes_secret) {
        Level::Error
    } else {
        Level::Warning
    };
    let message = format!(
        "other users have too much access to the state: {}",
        some_of(wrong, 3)
    );
    (!wrong.is_empty()).then(|| {
        Verdict::new(
            level,
            "state",
            message,
            "`certkeeper renew` repairs the modes",
        )
    })
}

fn judge_space(state: &Path, certificates: u64) -> Option<Verdict> {
    let disk = state.ancestors().find_map(|path| statvfs(path).ok())?;
    // In floating point, since the width of these numbers depends on the platform.
    let (bytes, files) = (
        disk.blocks_available() as f64 * disk.fragment_size() as f64,
        disk.files_available() as f64,
    );
    let wanted_files = (certificates + 4) * FILES_PER_CERTIFICATE;
    let free = format!(
        "the disk of the state directory has {:.0} MiB free",
        (bytes / f64::from(1 << 20)).floor()
    );
    let fix = format!("free some space on the disk of {}", state.display());
    // Some file systems do not count their blocks or their files, and give zero for all.
    Some(
        if disk.blocks() > 0 && bytes < (NEARLY_FULL + wanted_files * BLOCK) as f64 {
            let level = if bytes < FULL as f64 {
                Level::Error
            } else {
                Level::Warning
            };
            Verdict::new(level, "space", format!("{free}, and is nearly full"), fix)
        } else if disk.files() > 0 && files < wanted_files as f64 {
            let level = if files < FILES_PER_CERTIFICATE as f64 {
                Level::Error
            } else {
                Level::Warning
            };
            Verdict::new(
                level,
                "space",
                format!("{free}, but room for only {files} more files"),
                fix,
            )
        } else {
            Verdict::ok("space", free)
        },
    )
}

async fn check_alert(exam: &Exam) -> Vec<Verdict> {
    let (Some(alert), mut verdicts) = (&exam.config.alert, Vec::new()) else {
        return Vec::new();
    };
    if let Some(command) = &alert.command {
        verdicts.push(needs::command(exam, "command", "the `command` of [alert]", command).await);
    }
    if let Some(Webhook::Secret(secret)) = &alert.webhook {
        verdicts.extend(needs::secret(exam, "the `webhook` of [alert]", secret).await);
    }
    verdicts
}
