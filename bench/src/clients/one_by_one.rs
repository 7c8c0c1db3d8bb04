//! The peers that get one certificate for each start. They write their answers into nginx's webroot,
//! since acme.sh's own listener would add two seconds of sleep.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::ca::Ca;
use crate::client::{Client, Tool};
use crate::nginx::Nginx;
use crate::process::{PATIENCE, Process, command, output};
use crate::sample::{Cost, Sample};
use crate::scene::{Scene, Site};

impl Tool {
    pub fn issue(self, scene: &Scene, site: &Site) -> Result<Sample> {
        let nginx = Nginx::start(&site.folder)?;
        let orders = site
            .names
            .iter()
            .map(|name| self.order(scene, &site.folder, name, &nginx.webroot))
            .collect();
        let sample = scene
            .ca
            .observe(site.names.len(), || Cost::with_peak(orders, PATIENCE));
        nginx.stop()?;
        sample
    }

    /// Fills a site without measuring. In turn that would take minutes of sleep, so all certificates but
    /// the first are ordered at once, each in a copy of the folder, and the copies are then merged.
    pub fn stock(self, scene: &Scene, certificates: usize) -> Result<Site> {
        let site = scene.new_site(Client::OneByOne(self), certificates)?;
        let nginx = Nginx::start(&site.folder)?;
        let (first, others) = site.names.split_first().context("a site has no names")?;
        let stocked = scene.ca.observe(certificates, || {
            let cost = Cost::of(
                [self.order(scene, &site.folder, first, &nginx.webroot)],
                PATIENCE,
            )?;
            let mut orders = Vec::new();
            for name in others {
                let copy = site.folder.join(name);
                fs::create_dir(&copy)?;
                output(command("cp", &site.folder).args(["-a", "state", name]))?;
                orders.push(Process::start(&mut self.order(
                    scene,
                    &copy,
                    name,
                    &nginx.webroot,
                ))?);
            }
            orders
                .into_iter()
                .try_for_each(|order| order.finish(PATIENCE).map(drop))?;
            others
                .iter()
                .try_for_each(|name| self.merge(&site.folder, name))?;
            Ok(cost)
        });
        nginx.stop()?;
        stocked.map(|_| site)
    }

    /// What its timer would run.
    pub fn renew(self, scene: &Scene, site: &Site) -> Vec<Command> {
        let with = |arguments: &[&str]| {
            let mut command = self.command(scene, &scene.ca, &site.folder);
            command.args(arguments);
            command
        };
        match self {
            Self::Certbot => vec![with(&["renew", "--no-random-sleep-on-renew"])],
            Self::Lego => site
                .names
                .iter()
                .map(|name| with(&["--http", "-d", name, "renew", "--no-random-sleep"]))
                .collect(),
            Self::AcmeSh => vec![with(&["--cron"])],
        }
    }

    fn order(self, scene: &Scene, folder: &Path, name: &str, webroot: &Path) -> Command {
        let mut command = self.command(scene, &scene.ca, folder);
        command.args(["-d", name]);
        match self {
            Self::Certbot => command.args(["certonly", "--webroot", "-w"]).arg(webroot),
            Self::Lego => command
                .args(["--http", "--http.webroot"])
                .arg(webroot)
                .arg("run"),
            Self::AcmeSh => command
                .args(["--issue", "--keylength", "ec-256", "-w"])
                .arg(webroot),
        };
        command
    }

    pub fn command(self, scene: &Scene, ca: &Ca, folder: &Path) -> Command {
        let (mut command, state) = (
            command(scene.options.path_of(Client::OneByOne(self)), folder),
            folder.join("state"),
        );
        command.args(["--server", ca.directory.as_str()]);
        match self {
            Self::Certbot => command
                .env("REQUESTS_CA_BUNDLE", &ca.root)
                .args([
                    "--non-interactive",
                    "--agree-tos",
                    "--register-unsafely-without-email",
                ])
                .args(["--work-dir", "work", "--logs-dir", "logs", "--config-dir"])
                .arg(state),
            // The last two options shorten its sleeps: see the README.
            Self::Lego => command
                .env("LEGO_CA_CERTIFICATES", &ca.root)
                .args(["--accept-tos", "--email", "ops@example.test", "--path"])
                .arg(state)
                .args(["--overall-request-limit", "1000", "--cert.timeout", "6"]),
            Self::AcmeSh => command
                .arg("--ca-bundle")
                .arg(&ca.root)
                .arg("--home")
                .arg(state),
        };
        command
    }

    fn merge(self, folder: &Path, name: &str) -> Result<()> {
        if self == Self::Certbot {
            // It records absolute paths.
            let renewal = folder.join(format!("{name}/state/renewal/{name}.conf"));
            fs::write(
                &renewal,
                fs::read_to_string(&renewal)?.replace(&format!("/{name}/state"), "/state"),
            )?;
        }
        output(command("cp", folder).args(["-a", "--update", &format!("{name}/state"), "."]))
            .map(drop)
    }
}
