//! certkeeper, with its defaults.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::ca::{DIRECTORY, HTTP_PORT};
use crate::process::{self, PATIENCE, Process};
use crate::sample::{Cost, Sample};
use crate::scene::{Scene, Site};

pub fn issue(scene: &Scene, site: &Site) -> Result<Sample> {
    configure(scene, site, "")?;
    let limit = PATIENCE + Duration::from_millis(50) * site.names.len().try_into()?;
    let sample = scene.ca.observe(site.names.len(), || {
        Cost::with_peak(vec![command(scene, site, "renew")], limit)
    })?;
    for name in &site.names {
        ensure!(
            chain_file(site, name).is_file(),
            "{name} was issued, but not installed"
        );
    }
    Ok(sample)
}

/// One certificate for all of the site's names.
pub fn issue_as_one(scene: &Scene, site: &Site) -> Result<Sample> {
    configure(
        scene,
        &Site {
            names: Vec::new(),
            ..site.clone()
        },
        "",
    )?;
    fs::write(
        site.folder.join("conf.d/all.toml"),
        format!("certificate.all.names = {:?}\n", site.names),
    )?;
    scene.ca.observe(1, || {
        Cost::with_peak(vec![command(scene, site, "renew")], PATIENCE)
    })
}

/// `http01` holds further lines for that section.
pub fn configure(scene: &Scene, site: &Site, http01: &str) -> Result<()> {
    let certificates: String = site.names.iter().map(|name| section(name)).collect();
    let config = format!(
        "state_dir = \"state\"\n\n[http01]\nlisten = \"127.0.0.1:{HTTP_PORT}\"\n{http01}\n\n\
         [issuer.pebble]\ndirectory = {DIRECTORY:?}\nca_file = {:?}\naccept_terms = true\n{}\n{certificates}",
        scene.ca.root,
        scene.options.issuer_lines.join("\n"),
    );
    fs::create_dir_all(site.folder.join("conf.d"))?;
    Ok(fs::write(site.folder.join("config.toml"), config)?)
}

pub fn section(name: &str) -> String {
    format!("\n[certificate.{name:?}]\nnames = [{name:?}]\n")
}

pub fn command(scene: &Scene, site: &Site, verb: &str) -> Command {
    let mut command = process::command(&scene.options.binary, &site.folder);
    command
        .arg("--config")
        .arg(site.folder.join("config.toml"))
        .arg(verb);
    command
}

/// Returns when it has nothing left to do.
pub fn start_daemon(scene: &Scene, site: &Site) -> Result<Process> {
    let mut daemon = Process::start(&mut command(scene, site, "run"))?;
    daemon.wait_until_quiet()?;
    Ok(daemon)
}

pub fn chain_file(site: &Site, name: &str) -> PathBuf {
    site.folder
        .join("state/certs")
        .join(name)
        .join("fullchain.pem")
}
