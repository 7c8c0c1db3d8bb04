//! Telling those who use a certificate: its deploy hooks, and its services.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::config::Service;
use crate::delivery::reload::{Batch, Reloaded};
use crate::jobs::{Context, Control, JobError, delivered};
use crate::model::{CertificateName, TargetId, text};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;
use crate::plan::{Next, delivery};
use crate::store::db::{Delivered, StoreError};

pub async fn hook(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    let name = &managed.name;
    cx.store.settle(name).await?;
    let record = cx.store.record(name);
    let next = cx.plan(managed, control.options, |facts| delivery::next(facts).hook);
    let (Next::Do(pending), Some(certificate), Some(current)) =
        (next, &managed.certificate, &record.current)
    else {
        return Ok(());
    };
    let Some(command) = certificate
        .deploy_hooks
        .iter()
        .find(|it| TargetId::Hook(it.fingerprint()) == pending.target)
    else {
        return Ok(());
    };

    cx.store.flush().await?;
    let folder = cx.state.folder(name);
    let lineage = certificate
        .linked_folder
        .as_deref()
        .unwrap_or(folder.path());
    match cx
        .effects
        .hook(
            command,
            lineage,
            &current.request.names,
            certificate.hook_timeout,
        )
        .await
    {
        Ok(()) => {
            let message = Some(format!(
                "ran the deploy hook {command} for revision {}",
                current.revision
            ));
            Ok(cx
                .store
                .delivered(
                    name,
                    &Delivered {
                        in_use_until: Some(current.not_after),
                        message,
                        ..delivered(&pending)
                    },
                )
                .await?)
        }
        Err(error) => Ok(cx
            .delivery_failed(name, &pending, &error.to_string())
            .await?),
    }
}

/// One reload pays all these debts. They were read before it began, so a revision that arrives meanwhile stays owed.
/// `service` is `None` if it has left the config. Returns the certificates whose outcome could not be stored.
pub async fn reload(
    cx: &Context,
    service: Option<Arc<Service>>,
    deliveries_due: Vec<(CertificateName, PendingDelivery)>,
) -> Vec<(CertificateName, StoreError)> {
    let names: Vec<_> = deliveries_due
        .iter()
        .map(|(name, _)| name.clone())
        .collect();
    let records: Vec<_> = names.iter().map(|name| cx.store.record(name)).collect();
    let troubles = || {
        deliveries_due
            .iter()
            .zip(&records)
            .filter_map(|((_, pending), record)| delivery::trouble(record, &pending.target))
    };

    // A reload can take long, and a crash in it should not cost the record that the files are in place.
    let _ = cx.store.flush().await;
    let mut outcome = None;
    if let Some(service) = &service {
        let (certs_dir, list_file) = (cx.state.certs(), cx.state.list_file(&service.name));
        let batch = Batch {
            certificates: &names,
            certs_dir: &certs_dir,
            list_file: &list_file,
            retry: troubles().next().is_some(),
        };
        let result = cx.effects.reload(service, batch).await;
        let (service, which) = (&service.name, text::some_of(&names, 5));
        match (&result, troubles().max_by_key(|trouble| trouble.count)) {
            (Ok(Reloaded::Done), _) => tracing::info!("reloaded {service} for {which}"),
            (Ok(Reloaded::Stopped), _) => {
                tracing::info!("{service} is not running, and gets {which} when it starts")
            }
            (Err(error), Some(earlier))
                if text::is_alike(&earlier.error, &text::one_line(&error.to_string(), 2000)) =>
            {
                if (earlier.count + 1).is_power_of_two() {
                    tracing::error!(
                        "the reload of {service} failed {} times in a row",
                        earlier.count + 1
                    );
                }
            }
            (Err(error), _) => tracing::error!("{}", text::one_line(&error.to_string(), 2000)),
        }
        outcome = Some((service, result));
    }

    // One jitter for all, so that they are tried again together.
    let (jitter, outcome) = (cx.effects.jitter(), &outcome);
    let stores =
        deliveries_due
            .into_iter()
            .zip(records)
            .map(|((name, pending), record)| async move {
                let result = match outcome {
                    None => cx.store.drop_consumer(&name, &pending.target).await,
                    Some((_, Err(error))) => {
                        cx.store
                            .delivery_failed(
                                &name,
                                &pending.target,
                                (&error.to_string(), pending.inputs),
                                None,
                                cx.delivery_pause(&name, &pending, jitter),
                            )
                            .await
                    }
                    Some((service, Ok(reloaded))) => {
                        let stopped = *reloaded == Reloaded::Stopped;
                        let message = Some(if stopped {
                            format!("left {service} stopped")
                        } else {
                            format!("reloaded {service}")
                        });
                        let in_use_until = record.current.as_ref().map(|current| current.not_after);
                        cx.store
                            .delivered(
                                &name,
                                &Delivered {
                                    in_use_until,
                                    stopped,
                                    message,
                                    ..delivered(&pending)
                                },
                            )
                            .await
                    }
                };
                result.err().map(|error| (name, error))
            });
    let results: Vec<_> = stream::iter(stores.collect::<Vec<_>>())
        .buffer_unordered(256)
        .collect()
        .await;
    results.into_iter().flatten().collect()
}
