//! The size of the stripped binaries.

use anyhow::Result;

use crate::clients::Client;
use crate::process::{command, output};
use crate::report::{Bar, Report, Target, Unit};
use crate::scene::Scene;

pub fn binary(scene: &Scene, report: &mut Report) -> Result<()> {
    let (work, mut bars) = ("Stripped binary", Vec::new());
    for client in scene.options.clients(&[Client::LEGO, Client::Caddy]) {
        output(command("strip", &scene.work).args(["-o", "stripped"]).arg(client.path(scene)))?;
        let bytes = scene.work.join("stripped").metadata()?.len();
        report.record(work, client.name(), serde_json::json!({ "bytes": bytes }));
        bars.push(Bar::new(client.name(), bytes as f64 / f64::from(1 << 20)));
    }
    report.compare(work, Unit::Mebibytes, bars, Target::TimesLess(3.0));
    Ok(())
}
