//! Caddy's TLS app alone: no sites, no admin API, and no local CA for it to install.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use crate::ca::{DIRECTORY, HTTP_PORT};
use crate::process::{Process, command};
use crate::sample::{Cost, Sample};
use crate::scene::{Scene, Site};

/// From its start until it has stored the last certificate.
pub fn issue(scene: &Scene, site: &Site) -> Result<Sample> {
    fs::write(
        site.folder.join("caddy.json"),
        config(scene, site).to_string(),
    )?;
    scene.ca.observe(site.names.len(), || {
        let started = Instant::now();
        let mut caddy = start(site)?;
        let mut obtained = caddy.count_in_log("certificate obtained successfully")?;
        caddy.wait_until("Caddy has its certificates", || {
            Ok(obtained.now()? >= site.names.len())
        })?;
        let cost = Cost {
            wall: started.elapsed().as_secs_f64(),
            cpu: caddy.cpu()?,
            peak_mib: Some(caddy.peak_mib()?),
        };
        caddy.stop()?;
        Ok(cost)
    })
}

/// Returns when it has nothing left to do.
pub fn start_daemon(site: &Site) -> Result<Process> {
    let mut daemon = start(site)?;
    daemon.wait_until_quiet()?;
    Ok(daemon)
}

fn start(site: &Site) -> Result<Process> {
    Process::start(command("caddy", &site.folder).args(["run", "--config", "caddy.json"]))
}

fn config(scene: &Scene, site: &Site) -> Value {
    let policies =
        site.names
            .chunks(scene.caddy_names.get())
            .enumerate()
            .map(|(account, names)| {
                json!({
                    "subjects": names,
                    "disable_ocsp_stapling": true,
                    "issuers": [{
                        "module": "acme",
                        "ca": DIRECTORY,
                        "test_ca": DIRECTORY,
                        "email": format!("account{account}@example.test"),
                        "trusted_roots_pem_files": [scene.ca.root],
                        "challenges": {
                            "bind_host": "127.0.0.1",
                            "http": { "alternate_port": HTTP_PORT },
                            "tls-alpn": { "disabled": true },
                        },
                    }],
                })
            });
    json!({
        "admin": { "disabled": true, "config": { "persist": false } },
        "storage": { "module": "file_system", "root": site.folder.join("storage") },
        "apps": { "tls": {
            "certificates": { "automate": site.names },
            "automation": { "policies": policies.collect::<Vec<_>>() },
        }},
    })
}
