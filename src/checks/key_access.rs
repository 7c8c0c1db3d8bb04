//! Whether a service's user can read the key, as the next renewal will write it.

use std::path::{Path, PathBuf};

use super::exam::{Exam, on_disk};
use super::permissions::{Allowed, READ, Reader, User, has_acl};
use super::services::ASKING_TIMEOUT;
use super::{Level, Verdict};
use crate::config::{Certificate, Reload, Service};
use crate::model::{Command, Program};
use crate::os::process::Job;
use crate::os::{file, process, users};

const CHECK: &str = "key-access";

/// A file that holds the key.
struct KeyFile {
    path: PathBuf,
    /// The innermost folder on the way whose mode is not certkeeper's to set.
    behind: PathBuf,
    owner: u32,
    group: Option<u32>,
    mode: u32,
}

pub async fn check(exam: &Exam, certificate: &std::sync::Arc<Certificate>) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for service in &certificate.services {
        let judged = match exam
            .once
            .readers
            .get(service.name.clone(), reader(service))
            .await
        {
            Ok(user) => {
                let (certificate, name) = (certificate.clone(), service.name.clone());
                let (keeper, state) = (exam.keeper.clone(), exam.state.clone());
                on_disk(move || {
                    let files = key_files(
                        &certificate,
                        &keeper.user,
                        state.path(),
                        state.folder(&certificate.name).path(),
                    );
                    Ok(judge(&certificate, &name, &user, &files))
                })
                .await
            }
            Err(reason) => Err(reason),
        };
        verdicts.push(judged.unwrap_or_else(|reason| {
            let message = format!("whether {} can read its key is not known, since {reason}", service.name);
            Verdict::unknown(
                CHECK,
                message,
                "unless it reads the key as root, set the certificate's `group` to one of its groups",
            )
        }));
    }
    verdicts
}

fn judge(certificate: &Certificate, service: &str, user: &User, files: &[KeyFile]) -> Verdict {
    let runs = format!("{service} runs as {user}");
    let readable = |file: &KeyFile| match user.has(READ, file.owner, file.group, file.mode) {
        true => user.may_enter(&file.behind),
        false if has_acl(&file.path) => Allowed::Perhaps,
        false => Allowed::No,
    };
    if user.has(READ, u32::MAX, None, 0) {
        return Verdict::ok(CHECK, format!("{runs}, who can read any key"));
    }
    if let Some(file) = files.iter().find(|file| readable(file) == Allowed::Yes) {
        return Verdict::ok(
            CHECK,
            format!("{runs}, who can read the key in {}", file.path.display()),
        );
    }
    let paths = files
        .iter()
        .map(|file| file.path.display().to_string())
        .collect::<Vec<_>>()
        .join(" or ");
    let fix = match files
        .iter()
        .find(|file| user.has(READ, file.owner, file.group, file.mode))
    {
        Some(file) => format!(
            "let that user enter {} and the folders above it",
            file.behind.display()
        ),
        None => {
            let group = user
                .groups
                .first()
                .map_or("ITS-GROUP".into(), |id| crate::os::users::group_name(*id));
            format!(
                "set `group = \"{group}\"` on the certificate, or on the output that holds the key"
            )
        }
    };
    let (level, doubt) = if files.iter().any(|file| readable(file) == Allowed::Perhaps) {
        (Level::Unknown, ", as far as the modes show")
    } else if !certificate.deploy_hooks.is_empty() {
        (Level::Warning, ", unless a deploy hook gives it a copy")
    } else {
        (Level::Error, "")
    };
    Verdict::new(
        level,
        CHECK,
        format!("{runs}, who cannot read the key in {paths}{doubt}"),
        fix,
    )
}

fn key_files(
    certificate: &Certificate,
    keeper: &User,
    state: &Path,
    folder: &Path,
) -> Vec<KeyFile> {
    let group_id = |group: &Option<String>| {
        group
            .as_deref()
            .and_then(|group| users::group_id(group).ok())
    };
    let own = KeyFile {
        path: folder.join("privkey.pem"),
        behind: state.parent().unwrap_or(state).to_owned(),
        owner: keeper.id,
        group: group_id(&certificate.group),
        mode: if certificate.group.is_some() {
            0o640
        } else {
            0o600
        },
    };
    let outputs = certificate
        .outputs
        .iter()
        .filter(|output| output.format.holds_key())
        .map(|output| KeyFile {
            path: output.path.clone(),
            behind: output.path.parent().unwrap_or(&output.path).to_owned(),
            owner: output
                .owner
                .as_deref()
                .and_then(|owner| users::user_id(owner).ok())
                .unwrap_or(keeper.id),
            group: group_id(&output.group).or(keeper.groups.first().copied()),
            mode: output.mode,
        });
    outputs.chain([own]).collect()
}

async fn reader(service: &Service) -> Reader {
    match &service.reload {
        Reload::Command(_) => Err("a `command` does not show its user".into()),
        Reload::Container { .. } => Err("a container has users of its own".into()),
        Reload::Signal { pid_file, .. } => {
            let pid_file = pid_file.clone();
            on_disk(move || {
                let text =
                    String::from_utf8_lossy(&file::read(&pid_file, 4096).unwrap_or_default())
                        .into_owned();
                let pid = text
                    .split_whitespace()
                    .next()
                    .and_then(|word| word.parse().ok());
                pid.and_then(User::of_process)
                    .ok_or_else(|| "its `pid_file` names no process that can be seen".into())
            })
            .await
        }
        Reload::Unit { names, restart } => {
            for name in names {
                if let Some(reader) = reader_of_unit(name, *restart).await {
                    return reader;
                }
            }
            Err("systemd does not show its unit".into())
        }
    }
}

/// `None` if there is no such unit.
async fn reader_of_unit(unit: &str, restart: bool) -> Option<Reader> {
    let properties = "--property=LoadState,MainPID,User,Group,SupplementaryGroups";
    let shown = systemctl(&["show", unit, properties]).await?;
    let property = |key: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    };
    property("LoadState").filter(|state| *state != "not-found")?;
    let running = property("MainPID")
        .and_then(|pid| pid.parse().ok())
        .and_then(User::of_process);
    let declared = || {
        let name = match property("User").ok_or("systemd does not show its user")? {
            // Debian's unit only stands for those of the clusters.
            "" if unit == "postgresql.service" => "postgres",
            "" => "0",
            name => name,
        };
        let mut user =
            User::by_id(users::user_id(name).map_err(|_| "its user exists only while it runs")?);
        let groups = ["Group", "SupplementaryGroups"]
            .into_iter()
            .filter_map(property)
            .flat_map(str::split_whitespace);
        user.groups
            .extend(groups.filter_map(|group| users::group_id(group).ok()));
        Ok(user)
    };
    // A reload is read by the process as it is now, and a restart by one that starts afresh.
    let reader: Reader = match running {
        Some(user) if !restart => Ok(user),
        running => declared().or_else(|reason: &str| running.ok_or_else(|| reason.into())),
    };
    if reader.as_ref().is_ok_and(|user| user.id != 0) {
        let text = systemctl(&["cat", unit]).await.unwrap_or_default();
        if text
            .lines()
            .any(|line| line.trim_start().starts_with("LoadCredential"))
        {
            return Some(Err(
                "its unit may hand it the key with `LoadCredential=`".into()
            ));
        }
    }
    Some(reader)
}

async fn systemctl(args: &[&str]) -> Option<String> {
    let [_, unit, ..] = args else { return None };
    // systemctl would read anything else as an option, or as a pattern for many units.
    if unit.starts_with('-') || unit.contains(['*', '?', '[']) {
        return None;
    }
    let words = ["systemctl"]
        .iter()
        .chain(args)
        .chain(&["--no-ask-password"])
        .map(|word| word.to_string())
        .collect();
    let command = Command {
        program: Program::Argv(words),
        directory: "/".into(),
    };
    process::run(
        &command,
        Job {
            timeout: ASKING_TIMEOUT,
            ..Job::default()
        },
    )
    .await
    .ok()
}
