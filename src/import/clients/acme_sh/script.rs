//! A DNS provider that goes on using acme.sh's own script.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::conf::Conf;
use crate::config::toml_text;
use crate::import::clients::disk;
use crate::import::tree::{Dns, Settings};

/// `None` if acme.sh or the plugin's script is not installed.
pub fn dns(conf: &Conf, plugin: &str, settings: &mut Settings) -> Option<Dns> {
    let program = find_program(conf)?;
    let script = find_script(conf, &program, plugin)?;
    let variables = saved_variables(conf, &disk::text(&script).ok()?);

    let mut dns = Dns::new("acme.sh");
    dns.set("program", toml_text::path(&program).ok()?);
    dns.set("script", toml_text::path(&script).ok()?);
    if !variables.is_empty() {
        dns.secrets.push(("env".into(), variables));
    }

    settings.note(format!(
        "its DNS records are set by {}, so keep that and acme.sh installed",
        script.display()
    ));
    Some(dns)
}

fn find_program(conf: &Conf) -> Option<PathBuf> {
    let search_path = disk::environment("PATH").unwrap_or_default();
    let mut folders = vec![conf.home.to_owned()];
    folders.extend(env::split_paths(&search_path));
    find_file(&folders, "acme.sh")
}

fn find_script(conf: &Conf, program: &Path, plugin: &str) -> Option<PathBuf> {
    let folders = [
        conf.folder.to_owned(),
        conf.home.to_owned(),
        conf.home.join("dnsapi"),
        program.with_file_name("dnsapi"),
        program.with_file_name("../share/acme.sh/dnsapi"),
    ];
    find_file(&folders, &format!("{plugin}.sh"))
}

/// The real path of the file in the first folder that has it.
fn find_file(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let mut paths = folders.iter().map(|folder| folder.join(name));
    paths.find(|path| path.is_file())?.canonicalize().ok()
}

/// A line for each saved setting that the script names.
fn saved_variables(conf: &Conf, script: &str) -> String {
    let names: BTreeSet<_> = conf
        .shared
        .iter()
        .chain(conf.own.iter())
        .map(|(name, _)| name.trim_start_matches("SAVED_"))
        .filter(|name| !name.starts_with("Le_") && script.contains(name))
        .collect();

    let mut lines = String::new();
    for name in names {
        if let Some(value) = conf.saved(name) {
            lines += &format!("{name}='{value}'\n");
        }
    }
    lines
}
