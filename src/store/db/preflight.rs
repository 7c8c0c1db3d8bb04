//! The results of the early warning.

use super::{Durability, Store, StoreError};
use crate::model::preflight::{Preflight, Refusal};
use crate::model::{CertificateName, EventKind, Fingerprint, Wait};

impl Store {
    /// Does nothing if an order was opened meanwhile: it may have withdrawn the test's answers.
    pub async fn checked(
        &self,
        name: &CertificateName,
        attempts: u64,
        judge: impl Fn(&Preflight) -> Preflight,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if record.attempts != attempts {
                return Err(StoreError::Outdated);
            }
            let earlier = record.preflight.take().unwrap_or_default();
            let next = judge(&earlier);
            let confirmed = |preflight: &Preflight, key| {
                preflight.risks.get(key).is_some_and(|it| it.is_confirmed)
            };
            for (_, risk) in next
                .risks
                .iter()
                .filter(|(key, _)| confirmed(&next, *key) && !confirmed(&earlier, *key))
            {
                record.tell(
                    EventKind::Error,
                    format!("its next renewal will fail: {}; {}", risk.message, risk.fix),
                );
            }
            if earlier.since().is_some() && next.since().is_none() {
                record.tell(EventKind::Repair, "its checks pass again");
            }
            record.preflight = Some(next.into());
            Ok(())
        })
        .await
    }

    pub async fn validation_refused(
        &self,
        name: &CertificateName,
        refusal: &Refusal,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.preflight.get_or_insert_default().refusal = Some(refusal.clone());
            Ok(())
        })
        .await
    }

    /// Puts off the next try after a failure, and counts no new one.
    pub async fn hold_back(
        &self,
        name: &CertificateName,
        error: &str,
        (wait, about): (Wait, Fingerprint),
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            let trouble = &mut record.failure.as_mut().ok_or(StoreError::Outdated)?.retry;
            let is_news = std::mem::replace(&mut trouble.error, error.into()) != error;
            (trouble.wait, trouble.inputs) = (wait, about);
            if is_news {
                record.tell(EventKind::Error, error);
            }
            Ok(())
        })
        .await
    }
}
