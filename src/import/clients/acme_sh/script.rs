//! A DNS provider that goes on using acme.sh's own script.

use std::path::PathBuf;

use super::conf::Conf;
use crate::config::toml_text;
use crate::import::clients::disk;
use crate::import::tree::{Dns, Settings};

/// It gets the saved settings that it names.
pub fn dns(conf: &Conf, plugin: &str, settings: &mut Settings) -> Option<Dns> {
    let on_path =
        std::env::split_paths(&disk::environment("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let mut programs = [conf.home.into()]
        .into_iter()
        .chain(on_path)
        .map(|folder: PathBuf| folder.join("acme.sh"));
    let program = programs.find(|path| path.is_file())?.canonicalize().ok()?;
    let installed =
        ["dnsapi", "../share/acme.sh/dnsapi"].map(|folder| program.with_file_name(folder));
    let folders = [
        conf.folder.into(),
        conf.home.into(),
        conf.home.join("dnsapi"),
    ]
    .into_iter()
    .chain(installed);
    let script = folders
        .map(|folder| folder.join(format!("{plugin}.sh")))
        .find(|path| path.is_file())?
        .canonicalize()
        .ok()?;
    let text = disk::text(&script).ok()?;
    let names = conf
        .shared
        .iter()
        .chain(conf.own.iter())
        .map(|(name, _)| name.trim_start_matches("SAVED_"));
    let names: std::collections::BTreeSet<_> = names
        .filter(|name| !name.starts_with("Le_") && text.contains(name))
        .collect();
    let env: String = names
        .into_iter()
        .filter_map(|name| Some(format!("{name}='{}'\n", conf.saved(name)?)))
        .collect();

    let mut dns = Dns {
        provider: "acme.sh",
        ..Dns::default()
    };
    dns.set("program", toml_text::path(&program).ok()?);
    dns.set("script", toml_text::path(&script).ok()?);
    dns.secrets
        .extend((!env.is_empty()).then(|| ("env".into(), env)));
    settings.note(format!(
        "its DNS records are set by {}, so keep that and acme.sh installed",
        script.display()
    ));
    Some(dns)
}
