//! What a view has to know of the web servers that name our files.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::board::Topic;
use crate::config::Survey;
use crate::health::{Conditions, View};
use crate::model::CertificateName;
use crate::plan::certificate_set::{CertificateSet, found};
use crate::web_server::{self, SurveyRequest};

/// For a reader that has no engine: the set with the servers that are found now, or that the view's
/// records remember.
pub(super) async fn add_to(
    declared: CertificateSet,
    view: &mut View,
    limit: Duration,
) -> CertificateSet {
    let with_record = |name: &CertificateName| {
        let record = view
            .certificates
            .get(name)
            .map(|entry| entry.record.clone());
        (name.clone(), record.unwrap_or_default())
    };
    let config = &declared.config;
    let names = declared.managed.keys();
    let undeclared: Vec<_> = names
        .filter(|name| !config.certificates.contains_key(*name))
        .map(with_record)
        .collect();

    let request = SurveyRequest {
        config: config.clone(),
        undeclared: undeclared.clone(),
        earlier: Arc::new(Survey::remembered(
            view.certificates.keys().map(with_record),
        )),
        limit,
    };
    let survey = Arc::new(web_server::survey(request).await);
    let certificate_set = if survey.servers.is_empty() {
        declared
    } else {
        let config = found::with_servers(config.clone(), survey);
        CertificateSet::new(config, undeclared, Some(&declared))
    };

    note_still_named(&mut view.conditions, &certificate_set);
    certificate_set
}

/// Says which retired certificates a running server still names. What was said before stands only
/// where this user cannot tell.
pub(super) fn note_still_named(conditions: &mut Conditions, certificate_set: &CertificateSet) {
    for name in mem::take(&mut conditions.still_named) {
        if found::may_be_named_unseen(certificate_set, &name) {
            conditions.still_named.insert(name);
        } else {
            conditions
                .errors
                .remove(&Topic::StillNamed(name).to_string());
        }
    }

    for (name, problem) in found::still_named(certificate_set) {
        let topic = Topic::StillNamed(name.clone());
        conditions
            .errors
            .insert(topic.to_string(), problem.to_string());
        conditions.still_named.insert(name);
    }
}
