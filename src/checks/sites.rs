//! Whether a `web_server`'s config still has our lines.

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

    let certificate = certificate.clone();
    let state = run.state.clone();
    let read = on_disk(move || Ok(web_server::attachment(&certificate, state.path())));
    let Ok(Some(attachment)) = read.await else {
        let message = format!("the config of {server} cannot be read");
        let fix = "run this command as root; `certkeeper sites` shows why";
        return vec![Verdict::unknown(Check::WebServer, message, fix)];
    };

    let mut verdicts = Vec::new();
    for missing in [attachment.missing_route, attachment.missing_tls]
        .into_iter()
        .flatten()
    {
        let fix = "run `certkeeper attach`";
        verdicts.push(Verdict::failed(Check::WebServer, missing, fix));
    }
    if verdicts.is_empty() {
        verdicts.push(Verdict::ok(
            Check::WebServer,
            format!("it is attached to {server}"),
        ));
    }
    verdicts
}
