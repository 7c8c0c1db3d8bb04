//! Adding the web servers that name our files to the config's certificates.

use std::sync::Arc;
use std::time::Duration;

use super::{SWITCH, put_to_work};
use crate::config::{Config, Survey};
use crate::engine::shared::Shared;
use crate::jobs::Context;
use crate::model::{CertificateName, Record};
use crate::os::sync::locked;
use crate::plan::certificate_set::{CertificateSet, found};
use crate::web_server::{QUICK_SURVEY_LIMIT, SURVEY_LIMIT, SurveyRequest};

type Undeclared = [(CertificateName, Arc<Record>)];

/// The config with the servers that are found now. Without an `earlier` set, the state is being
/// opened, perhaps only for `status`.
pub(in crate::engine) async fn add_to(
    cx: &Context,
    config: Arc<Config>,
    undeclared: &Undeclared,
    earlier: Option<&CertificateSet>,
) -> Arc<Config> {
    let (known, limit) = match earlier {
        Some(earlier) => (earlier.config.survey.clone(), SURVEY_LIMIT),
        None => {
            let remembered = Survey::remembered(cx.store.records());
            (Arc::new(remembered), QUICK_SURVEY_LIMIT)
        }
    };
    let survey = survey(cx, &config, undeclared, known, limit).await;
    found::with_servers(config, survey)
}

/// Looks for the servers again, and returns the set that is at work then. That is a new one only if
/// something has changed.
pub(in crate::engine) async fn refresh(shared: &Shared) -> Arc<CertificateSet> {
    let cx = &shared.cx;
    let earlier = shared.certificate_set();
    let undeclared: Vec<_> = earlier
        .managed
        .keys()
        .filter(|name| !earlier.config.certificates.contains_key(*name))
        .map(|name| (name.clone(), cx.store.record(name)))
        .collect();

    let config = add_to(cx, earlier.config.clone(), &undeclared, Some(&earlier)).await;
    if !Arc::ptr_eq(&config, &earlier.config) {
        let changed = Arc::new(CertificateSet::new(config, undeclared, Some(&earlier)));

        // A config that was read meanwhile is newer, and has had its own survey.
        let _turn = locked(&SWITCH);
        if Arc::ptr_eq(&shared.certificate_set(), &earlier) {
            put_to_work(shared, &changed);
        }
    }
    shared.certificate_set()
}

async fn survey(
    cx: &Context,
    config: &Arc<Config>,
    undeclared: &Undeclared,
    earlier: Arc<Survey>,
    limit: Duration,
) -> Arc<Survey> {
    let request = SurveyRequest {
        config: config.clone(),
        undeclared: undeclared.to_vec(),
        earlier,
        limit,
    };
    Arc::new(cx.effects.web_servers(request).await)
}
