//! Adding one certificate to a running daemon's fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::clients::{Client, certkeeper};
use crate::process::PATIENCE;
use crate::report::{Report, Target, Unit, grouped};
use crate::sample::Cost;
use crate::scene::Scene;

const ADDED: &str = "added.example.test";

/// Each file's inode and time of last change.
type Stamps = BTreeMap<PathBuf, (u64, i64, i64)>;

pub fn add_one(scene: &Scene, report: &mut Report) -> Result<()> {
    let (ours, count) = (Client::Certkeeper, scene.options.fleet);
    let (work, site) = (format!("Adding one to {}", grouped(count)), ours.stocked(scene, count)?);
    let state = site.folder.join("state");
    let mut daemon = certkeeper::start_daemon(scene, &site)?;
    let (resident, before) = (daemon.resident_mib()?, stamps(&state)?);

    // The time runs from saving the file until the certificate is in place. All else counts until the daemon is quiet.
    let sample = report.repeat(&work, ours, 1, || {
        scene.ca.observe(1, || {
            let (cpu, started) = (daemon.cpu()?, Instant::now());
            fs::write(site.folder.join("conf.d/added.toml"), certkeeper::section(ADDED))?;
            daemon.wait_until("the certificate is installed", || Ok(certkeeper::chain_file(&site, ADDED).is_file()))?;
            let wall = started.elapsed().as_secs_f64();
            daemon.wait_until_quiet()?;
            Ok(Cost { wall, cpu: daemon.cpu()? - cpu, peak_mib: Some(daemon.peak_mib()?) })
        })
    })?;
    let after = stamps(&state)?;
    let touched: BTreeSet<_> =
        before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it)).collect();
    let of_others =
        touched.iter().filter(|path| path.starts_with("certs") && !path.starts_with(format!("certs/{ADDED}")));
    report.record(&work, "daemon", json!({ "resident_mib_before": resident, "files_touched": touched }));

    report.judge(&work, Unit::Seconds, sample.cost.wall, None, Target::Open);
    let orders = sample.requests.get("new order").copied().unwrap_or(0);
    for (what, figure, target) in [
        ("orders", orders as f64, Target::AtMost(1.0)),
        ("requests", sample.request_count(), Target::AtMost(11.0)),
        ("files touched", touched.len() as f64, Target::Open),
        ("other certificates' files touched", of_others.count() as f64, Target::AtMost(0.0)),
    ] {
        report.judge(&format!("{work}: {what}"), Unit::Count, figure, None, target);
    }

    let title = format!("Idle daemon, {} certificates: resident", grouped(count));
    report.judge(&title, Unit::Mebibytes, resident, None, Target::Open);
    let status = || scene.ca.observe(0, || Cost::of([certkeeper::command(scene, &site, "status")], PATIENCE));
    report.repeat(&format!("`status` through the daemon, {} certificates", grouped(count + 1)), ours, 3, status)?;
    daemon.stop()
}

fn stamps(root: &Path) -> Result<Stamps> {
    let (mut stamps, mut folders) = (Stamps::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, metadata) = (entry.path(), entry.metadata()?);
            if metadata.is_dir() {
                folders.push(path);
            } else {
                stamps
                    .insert(path.strip_prefix(root)?.into(), (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
            }
        }
    }
    Ok(stamps)
}
