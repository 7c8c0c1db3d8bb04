//! Whether a `web_server`'s config still has our lines, and whether its sites have changed.

use std::sync::Arc;

use super::finding::Verdict;
use super::limits::on_disk;
use super::run::CheckRun;
use crate::config::Certificate;
use crate::model::preflight::Check;
use crate::web_server;

pub async fn check(run: &CheckRun, certificate: &Arc<Certificate>) -> Vec<Verdict> {
    let Some(server) = certificate.web_server else {
        return Vec::new();
    };

    let attach = format!("run: certkeeper attach {}", certificate.name);
    let certificate = certificate.clone();
    let state = run.state.clone();
    let read = on_disk(move || Ok(web_server::attachment(&certificate, state.path())));
    let Ok(Some(attachment)) = read.await else {
        let message = format!("the config of {server} cannot be read");
        let fix = "run this command as root; `certkeeper sites` shows why";
        return vec![Verdict::unknown(Check::WebServer, message, fix)];
    };

    let mut verdicts = Vec::new();
    if let Some(missing) = attachment.missing_route {
        let fix = format!("to add the challenge route, {attach}");
        verdicts.push(Verdict::failed(Check::WebServer, missing, &fix));
    }
    if let Some(missing) = attachment.missing_tls {
        let fix = format!("to add the TLS lines, {attach}");
        verdicts.push(Verdict::failed(Check::WebServer, missing, &fix));
    }
    if verdicts.is_empty() {
        verdicts.push(Verdict::ok(
            Check::WebServer,
            format!("it is attached to {server}"),
        ));
    }

    for note in &attachment.notes {
        let fix = note.fix.as_ref().unwrap_or(&attach);
        verdicts.push(Verdict::warning(Check::WebServer, &note.what, fix));
    }
    verdicts
}
