//! Commands and secrets that the config refers to. No command is run, and no secret is shown.

use std::path::Path;

use nix::unistd::AccessFlags;

use super::exam::{Exam, on_disk};
use super::permissions::{Allowed, READ, Refusal};
use super::{Level, Verdict};
use crate::model::{Command, Problem, Program, Secret};
use crate::os::process::Job;
use crate::os::{process, secret};

/// `role` says which setting it is.
pub async fn command(exam: &Exam, check: &'static str, role: &str, command: &Command) -> Verdict {
    match exam.once.commands.get(command.clone(), find(command)).await {
        Ok(()) => Verdict::ok(check, format!("{role} exists: `{command}`")),
        Err(error) => {
            let verdict = Verdict::failed(
                check,
                &format!("{role}: {error}"),
                "install it, or correct the command",
            );
            let program = match &command.program {
                Program::Shell(line) => line.split_whitespace().next().map(Path::new),
                Program::Argv(words) => words.first().map(Path::new),
            };
            exam.unless_denied(verdict, program.unwrap_or(Path::new("")), AccessFlags::F_OK)
                .await
        }
    }
}

/// Nothing if it can be read.
pub async fn secret(exam: &Exam, role: &str, source: &Secret) -> Option<Verdict> {
    let (keeper, owned) = (exam.keeper.clone(), source.clone());
    let read = on_disk(move || {
        secret::read(&owned)?;
        match &owned {
            Secret::File(path)
                if !keeper.is_caller && keeper.user.may(path, READ) == Allowed::No =>
            {
                Err(Problem::from(format!(
                    "{} cannot read {}; let that user read it",
                    keeper.user,
                    path.display()
                )))
            }
            _ => Ok(()),
        }
    });
    let error = exam.once.secrets.get(source.clone(), read).await.err()?;
    let verdict = Verdict::failed(
        "secret",
        &format!("{role}: {error}"),
        "put the secret there, readable for certkeeper",
    );
    Some(match source {
        Secret::Env(_) | Secret::Credential(_) if exam.keeper.pid.is_some() => {
            let message = format!(
                "{}, though the running certkeeper may have it",
                verdict.message
            );
            Verdict::new(
                Level::Unknown,
                "secret",
                message,
                "to test it, give this command the same secret",
            )
        }
        Secret::File(path) => exam.unless_denied(verdict, path, AccessFlags::R_OK).await,
        _ => verdict,
    })
}

/// Of a shell line, only the first word is looked for, and only if it is a plain one.
async fn find(command: &Command) -> Result<(), Problem> {
    let is_plain = |word: &&str| {
        word.chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    };
    let with = |program| Command {
        program,
        directory: command.directory.clone(),
    };
    let wanted = match &command.program {
        Program::Shell(line) => line.split_whitespace().next().filter(is_plain),
        Program::Argv(_) => None,
    };
    let program = wanted.map_or(command.clone(), |word| {
        with(Program::Argv(vec![word.into()]))
    });
    let found = on_disk(move || process::find(&program).map(drop)).await;
    match wanted {
        // It may be one of the shell's own words.
        Some(word) if found.is_err() && !word.contains('/') => {
            let ask = with(Program::Shell("command -v -- \"$1\"".into()));
            process::run(
                &ask,
                Job {
                    args: &[word.into()],
                    ..Job::default()
                },
            )
            .await
            .map(drop)
            .or(found)
        }
        _ => found,
    }
}

/// Whether renewals can create files in `folder`, or create that first. `what` is to be written.
pub async fn judge_folder(exam: &Exam, check: &'static str, what: &str, folder: &Path) -> Verdict {
    let (keeper, path) = (exam.keeper.clone(), folder.to_owned());
    let tried = async {
        let tried = on_disk(move || Ok(keeper.try_folder(&path))).await;
        tried.unwrap_or_else(|reason| {
            Err(Refusal {
                reason: reason.to_string(),
                fix: "fix the file system".into(),
                is_certain: true,
            })
        })
    };
    match exam.once.folders.get(folder.to_owned(), tried).await {
        Ok(()) => Verdict::ok(check, format!("{what} can be written")),
        Err(Refusal {
            reason,
            fix,
            is_certain: true,
        }) => Verdict::error(check, format!("{what} is not writable: {reason}"), fix),
        Err(Refusal { reason, fix, .. }) => {
            Verdict::unknown(check, format!("{what} may not be writable: {reason}"), fix)
        }
    }
}
