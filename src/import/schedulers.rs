//! Whether a timer or a cron job still runs the old client.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Client;
use crate::model::{Command, Program};
use crate::os::process::Job;
use crate::os::{file, process};

const CRON_FOLDERS: [&str; 5] = [
    "/etc/cron.d",
    "/etc/cron.daily",
    "/etc/cron.weekly",
    "/var/spool/cron",
    "/var/spool/cron/crontabs",
];

/// Each that is on, with how to turn it off.
pub async fn find(client: Client) -> Vec<String> {
    let name = client.to_string();
    let mut found = Vec::new();
    // Without a pattern, systemctl takes most of a second to work out the state of every unit.
    let pattern = format!("*{}*.timer", name.replace('.', "?"));
    let timers = printed(&format!(
        "systemctl list-unit-files --state=enabled --no-legend '{pattern}'"
    ))
    .await;
    for unit in timers
        .lines()
        .filter_map(|line| line.split_whitespace().next())
    {
        found.push(format!(
            "{unit} is on; turn it off: systemctl disable --now {unit}"
        ));
    }
    let has_systemd = Path::new("/run/systemd/system").exists();
    let runs_it = |text: &str| text.lines().any(|line| is_job(line, &name, has_systemd));
    let folders = CRON_FOLDERS
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let files: Vec<PathBuf> = folders
        .chain(["/etc/crontab".into()])
        .filter(|path| {
            file::read(path, 1 << 20).is_ok_and(|bytes| runs_it(&String::from_utf8_lossy(&bytes)))
        })
        .collect();
    found.extend(
        files
            .iter()
            .map(|path| format!("a cron job in {} is on; delete its line", path.display())),
    );
    if !files.iter().any(|path| path.starts_with("/var/spool"))
        && runs_it(&printed("crontab -l").await)
    {
        found.push("a cron job of this user is on; delete its line with: crontab -e".into());
    }
    found
}

/// Debian's cron job for certbot does nothing where systemd runs.
fn is_job(line: &str, client: &str, has_systemd: bool) -> bool {
    let mut programs = line.split(|c: char| c.is_whitespace() || "/\"';&|(".contains(c));
    let is_off = line.trim_start().starts_with('#')
        || (has_systemd && line.contains("! -d /run/systemd/system"));
    !is_off && programs.any(|word| word == client)
}

/// Nothing, where the program is not installed.
async fn printed(line: &str) -> String {
    let command = Command {
        program: Program::Shell(line.into()),
        directory: "/".into(),
    };
    let job = Job {
        timeout: Duration::from_secs(5),
        ..Job::default()
    };
    process::run(&command, job).await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::is_job;

    #[test]
    fn only_lines_that_would_run_the_client_count() {
        let debian = r"0 */12 * * * root test -x /usr/bin/certbot -a \! -d /run/systemd/system && certbot -q renew";
        assert!(is_job(debian, "certbot", false) && !is_job(debian, "certbot", true));
        assert!(is_job(
            r#"7 0 * * * "/root/.acme.sh"/acme.sh --cron"#,
            "acme.sh",
            true
        ));
        assert!(
            !is_job("# 0 0 * * * lego renew", "lego", true)
                && !is_job("0 0 * * * allegory", "lego", true)
        );
    }
}
