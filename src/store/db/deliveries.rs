//! What each consumer was last given, and what is owed again.

use std::time::Duration;

use super::{Draft, Durability, Store, StoreError};
use crate::model::{
    CertificateName, Delivery, EventKind, Fingerprint, RetryState, TargetId, Timestamp,
};

pub struct Delivered {
    pub target: TargetId,
    pub content: Fingerprint,
    pub in_use_until: Option<Timestamp>,
    pub stopped: bool,
    /// For the history; `None` if nothing happened that is worth telling.
    pub message: Option<String>,
    /// For `TargetId::Files`: the stamp of the files as they were left.
    pub stamp: Option<Fingerprint>,
}

impl Delivered {
    fn enter(&self, record: &mut Draft) {
        let Self {
            target: consumer,
            content,
            in_use_until,
            stopped,
            message,
            stamp,
        } = self;
        let kind = match consumer {
            TargetId::Files => EventKind::Installed,
            TargetId::Output(_) => EventKind::Output,
            TargetId::Hook(_) => EventKind::Hook,
            TargetId::Service(_) => EventKind::Reload,
            TargetId::Verify(_) => EventKind::Verified,
        };
        let earlier = record
            .deliveries
            .get(consumer)
            .filter(|it| it.done == Some(*content))
            .and_then(|it| it.seen_at);
        let recent =
            earlier.filter(|at| *stopped || record.now.since(*at) < Duration::from_secs(3600));
        let seen_at = recent.or((kind == EventKind::Verified && !stopped).then_some(record.now));
        let delivery = Delivery {
            done: Some(*content),
            in_use_until: *in_use_until,
            stopped: *stopped,
            seen_at,
            ..Delivery::default()
        };
        // The reloads for an address that stays stale would push the issuance out of the history.
        let is_stale = |it: &Delivery| it.retry.as_ref().is_some_and(|trouble| trouble.count >= 2);
        let is_repeat = kind == EventKind::Reload
            && record
                .deliveries
                .iter()
                .any(|(it, delivery)| matches!(it, TargetId::Verify(_)) && is_stale(delivery));
        record.deliveries.insert(consumer.clone(), delivery);
        if *consumer == TargetId::Files {
            record.stamp = *stamp;
        }
        match message {
            Some(_) if is_repeat => {}
            Some(message) if kind == EventKind::Reload => record.note(kind, message),
            Some(message) => record.tell(kind, message),
            None => {}
        }
    }
}

impl Store {
    pub async fn delivered(
        &self,
        name: &CertificateName,
        delivered: &Delivered,
    ) -> Result<(), StoreError> {
        self.all_delivered(name, std::slice::from_ref(delivered))
            .await
    }

    pub async fn all_delivered(
        &self,
        name: &CertificateName,
        all: &[Delivered],
    ) -> Result<(), StoreError> {
        let costs_to_repeat =
            |it: &Delivered| matches!(it.target, TargetId::Hook(_) | TargetId::Service(_));
        let durability = if all.iter().any(costs_to_repeat) {
            Durability::Now
        } else {
            Durability::Soon
        };
        self.change(name, durability, |record| {
            all.iter().for_each(|delivered| delivered.enter(record));
            Ok(())
        })
        .await
    }

    /// `pause` gives the back-off by the number of failures in a row. `serves` is the end of another
    /// certificate that the consumer was seen to have; the services are then owed their reload again.
    pub async fn delivery_failed(
        &self,
        name: &CertificateName,
        consumer: &TargetId,
        failure: (&str, Fingerprint),
        serves: Option<Timestamp>,
        pause: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        self.store_failure(name, consumer, failure, serves, |_| true, pause)
            .await
    }

    /// An address serves another certificate, which ends at `not_after`. Only `services` are owed a reload again.
    pub async fn old_certificate_seen(
        &self,
        name: &CertificateName,
        consumer: &TargetId,
        failure: (&str, Fingerprint),
        not_after: Timestamp,
        services: &[String],
        pause: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        let is_stale = |service: &String| services.contains(service);
        self.store_failure(name, consumer, failure, Some(not_after), is_stale, pause)
            .await
    }

    async fn store_failure(
        &self,
        name: &CertificateName,
        consumer: &TargetId,
        (error, about): (&str, Fingerprint),
        serves: Option<Timestamp>,
        is_stale: impl Fn(&String) -> bool,
        pause: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let mut delivery = record.deliveries.remove(consumer).unwrap_or_default();
            let trouble =
                RetryState::after(delivery.retry.as_deref(), error, about, record.now, &pause);
            record.count_failure(
                delivery.retry.as_deref(),
                &trouble,
                !matches!(consumer, TargetId::Service(_)),
            );
            delivery.retry = Some(Box::new(trouble));
            delivery.stopped = false;
            if matches!(consumer, TargetId::Verify(_)) {
                delivery.done = None;
            }
            if serves.is_some() {
                delivery.in_use_until = serves;
                for (other, delivery) in &mut record.deliveries {
                    if matches!(other, TargetId::Service(service) if is_stale(service)) {
                        delivery.done = None;
                    }
                }
            }
            record.deliveries.insert(consumer.clone(), delivery);
            Ok(())
        })
        .await
    }

    /// Makes deliveries owed again.
    pub async fn owe(
        &self,
        name: &CertificateName,
        consumers: &[TargetId],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            for consumer in consumers {
                if record
                    .deliveries
                    .entry(consumer.clone())
                    .or_default()
                    .done
                    .take()
                    .is_some()
                {
                    record.changed_at = record.now;
                }
            }
            Ok(())
        })
        .await
    }

    /// Owes every service a reload for an output that is about to be deleted.
    pub async fn owe_farewells(&self, name: &CertificateName) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.changed_at = record.now;
            // A store that was rebuilt knows them only from the ledger.
            for service in record.owned.services.clone() {
                record
                    .deliveries
                    .entry(TargetId::Service(service.name.clone()))
                    .or_default();
            }
            for (_, service) in record
                .deliveries
                .iter_mut()
                .filter(|(it, _)| matches!(it, TargetId::Service(_)))
            {
                service.done = None;
                service.reload_after_delete = true;
            }
            Ok(())
        })
        .await
    }

    /// Forgets a consumer that is gone.
    pub async fn drop_consumer(
        &self,
        name: &CertificateName,
        consumer: &TargetId,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.deliveries.remove(consumer);
            Ok(())
        })
        .await
    }
}
