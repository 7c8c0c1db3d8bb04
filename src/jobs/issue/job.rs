//! What all parts of a job for one declared certificate work with.

use std::ops::Range;
use std::sync::Arc;

use crate::config::{Certificate, Issuer};
use crate::jobs::{Context, Control};
use crate::model::{Attempt, CertificateName, Record, Revision};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::{Declaration, Facts};
use crate::store::files::Folder;

/// Above the counted IDs of release 0.1.0, and exact in any reader of JSON.
const ATTEMPT_IDS: Range<u64> = 1 << 32..1 << 53;

#[derive(Clone, Copy)]
pub struct IssueJob<'a> {
    pub cx: &'a Context,
    pub managed: &'a ManagedCertificate,
    pub certificate: &'a Arc<Certificate>,
    pub declaration: &'a Declaration,
    pub control: &'a Control,
}

impl<'a> IssueJob<'a> {
    /// `None` if the certificate is not declared, so that nothing can be ordered.
    pub fn new(
        cx: &'a Context,
        managed: &'a ManagedCertificate,
        control: &'a Control,
    ) -> Option<Self> {
        Some(Self {
            cx,
            managed,
            certificate: managed.certificate.as_ref()?,
            declaration: managed.config_status.declaration()?,
            control,
        })
    }

    pub fn name(&self) -> &'a CertificateName {
        &self.managed.name
    }

    pub fn record(&self) -> Arc<Record> {
        self.cx.store.record(self.name())
    }

    pub fn folder(&self) -> Folder {
        self.cx.state.folder(self.name())
    }

    /// Asks the planner, with the facts as they are now.
    pub fn plan<T>(&self, decide: impl FnOnce(&Facts<'_>) -> T) -> T {
        self.cx.plan(self.managed, self.control.options, decide)
    }

    /// An attempt that asks `issuer` for all that is declared.
    pub fn new_attempt(&self, issuer: &Issuer, revision: Revision, reason: &str) -> Attempt {
        Attempt {
            number: fastrand::u64(ATTEMPT_IDS),
            revision,
            reason: reason.into(),
            opened_at: self.cx.now(),
            request: self.certificate.request_to(issuer),
            issuer: issuer.name.clone(),
            directory: issuer.directory(),
            endpoint: issuer.acme().map(|acme| acme.endpoint.clone()),
            early: 0,
            order: None,
            finalized_at: None,
        }
    }
}
