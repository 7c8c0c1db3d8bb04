//! Our lines that outlive their certificate's files, as those in a disabled site do. The server
//! could not start once that site is enabled again.

use std::collections::BTreeSet;

use super::edits;
use crate::command::{Console, Exit};
use crate::config::Config;
use crate::jobs::deliver::sites;
use crate::model::CertificateName;
use crate::store::files::StateDir;
use crate::web_server;

/// Detaches the certificates whose files are deleted and yet named. No `names` means all.
pub async fn detach_removed(
    console: &dyn Console,
    config: &Config,
    names: &[CertificateName],
) -> Exit {
    let mut removed = BTreeSet::new();
    for (path, name) in web_server::edited_files(config) {
        let is_chosen = names.is_empty() || names.contains(&name);
        // Lines that name none of its files may serve the section that it was renamed to.
        if is_chosen
            && is_removed(config, &name)
            && sites::mentions(&path, &format!("/certs/{name}/"))
        {
            removed.insert(name);
        }
    }
    if removed.is_empty() {
        return Exit::Success;
    }

    let removed = Vec::from_iter(removed);
    let report = web_server::detach(config, &removed, false).await;
    let exit = edits::show(console, &report);
    if exit != Exit::Success {
        let words: Vec<_> = removed.iter().map(CertificateName::as_str).collect();
        console.say(format!(
            "A site still names the deleted files. As root, run: certkeeper detach {}",
            words.join(" ")
        ));
    }
    exit
}

fn is_removed(config: &Config, name: &CertificateName) -> bool {
    let mut bad_files = config.set_aside.iter();
    let is_declared = config.certificates.contains_key(name)
        || bad_files.any(|file| file.certificates.contains(name));

    let folder = StateDir::new(&config.state_dir).folder(name);
    let fullchain = folder.path().join("fullchain.pem");
    !is_declared && matches!(fullchain.try_exists(), Ok(false))
}
