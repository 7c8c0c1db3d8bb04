//! Whether a `web_server`'s config still has our lines.

use std::sync::Arc;

use super::Verdict;
use super::exam::{Exam, on_disk};
use crate::config::Certificate;
use crate::web_server;

pub const CHECK: &str = "web-server";

pub async fn check(exam: &Exam, certificate: &Arc<Certificate>) -> Vec<Verdict> {
    let Some(server) = certificate.web_server else {
        return Vec::new();
    };
    let (certificate, state) = (certificate.clone(), exam.state.clone());
    let Ok(Some(attachment)) =
        on_disk(move || Ok(web_server::attachment(&certificate, state.path()))).await
    else {
        let fix = "run this command as root; `certkeeper sites` shows why";
        return vec![Verdict::unknown(
            CHECK,
            format!("the config of {server} cannot be read"),
            fix,
        )];
    };
    let missing = attachment
        .missing_route
        .iter()
        .chain(&attachment.missing_tls);
    let verdicts: Vec<_> = missing
        .map(|error| Verdict::failed(CHECK, error, "run `certkeeper attach`"))
        .collect();
    if verdicts.is_empty() {
        vec![Verdict::ok(CHECK, format!("it is attached to {server}"))]
    } else {
        verdicts
    }
}
