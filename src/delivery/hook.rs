//! Runs a `deploy_hook` as certbot would.

use std::path::Path;
use std::time::Duration;

use crate::model::{Command, Identifier, Problem};
use crate::os::file::Access;
use crate::os::process::Job;
use crate::os::{file, process};

/// `lineage` is the certificate's folder under `certs/`.
pub async fn run(
    command: &Command,
    lineage: &Path,
    names: &[Identifier],
    timeout: Duration,
) -> Result<(), Problem> {
    let domains = names
        .iter()
        .map(Identifier::to_string)
        .collect::<Vec<_>>()
        .join(" ");
    // Linux refuses to start a program with a variable of 128 KiB.
    let list = (domains.len() > 120 << 10)
        .then(|| std::env::temp_dir().join(format!("certkeeper-domains-{:x}", fastrand::u64(..))));
    let names = match list.clone() {
        None => ("RENEWED_DOMAINS".into(), domains.into()),
        Some(path) => {
            let write = move || {
                Ok(file::create(
                    &path,
                    (domains.replace(' ', "\n") + "\n").as_bytes(),
                    Access::PUBLIC,
                )
                .map(|_| path)?)
            };
            (
                "RENEWED_DOMAINS_FILE".into(),
                crate::os::sync::blocking(write).await?.into(),
            )
        }
    };
    let ran = process::run(
        command,
        Job {
            env: &[("RENEWED_LINEAGE".into(), lineage.into()), names],
            timeout,
            ..Job::default()
        },
    )
    .await;
    let _ = crate::os::sync::blocking(move || Ok(list.as_deref().map(file::remove))).await;
    ran.map(drop)
        .map_err(|error| format!("deploy_hook: {error}"))
        .map_err(Problem::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Program;
    use crate::pki::tests::request;

    #[tokio::test]
    async fn a_hook_gets_the_variables_of_certbot() {
        let line = r#"echo "$RENEWED_LINEAGE|$RENEWED_DOMAINS"; exit 4"#;
        let command = Command {
            program: Program::Shell(line.into()),
            directory: "/".into(),
        };
        let names = request(&["*.example.org", "192.0.2.1"]).names;
        let error = run(
            &command,
            Path::new("/certs/web"),
            &names,
            Duration::from_secs(60),
        )
        .await
        .unwrap_err();
        assert!(
            error
                .to_string()
                .ends_with("exit status 4: /certs/web|*.example.org 192.0.2.1"),
            "{error}"
        );
    }
}
