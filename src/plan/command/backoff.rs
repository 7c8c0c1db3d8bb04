//! A command tries at once what would otherwise wait for our own back-off.

use crate::model::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoffs {
    /// Those of deliveries and clean-ups, for a command that must cause no order.
    Deliveries,
    All,
}

/// Most records have never failed, and every `renew` would otherwise cost each a transaction.
pub fn may_have_backoff(record: &Record) -> bool {
    record.failures > 0
        || !record.owned.published.is_empty()
        || !record.omitted.is_empty()
        || record.next_key.is_some()
}

pub fn clear_backoffs(record: &mut Record, which: Backoffs) {
    for delivery in record.deliveries.values_mut() {
        if let Some(retry) = &mut delivery.retry {
            retry.clear_backoff();
        }
    }
    for published in &mut record.owned.published {
        if let Some(retry) = &mut published.retry {
            retry.clear_backoff();
        }
    }

    if which == Backoffs::All {
        clear_issuance_backoffs(record);
    }
}

fn clear_issuance_backoffs(record: &mut Record) {
    if let Some(failure) = &mut record.failure {
        failure.retry.clear_backoff();
    }
    for omitted in record.omitted.values_mut() {
        if let Some(wait) = &mut omitted.test {
            wait.until = wait.since;
        }
    }
    if let Some(key) = &mut record.next_key
        && (key.lack.is_some() || key.announced.is_some())
    {
        key.pause.until = key.pause.since;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{RetryState, TargetId};
    use crate::plan::command::fixtures::scene;
    use crate::plan::tests::HOUR;

    #[test]
    fn a_command_that_only_delivers_leaves_the_backoff_of_orders() {
        let is_waiting = |retry: &RetryState| retry.wait.until > retry.wait.since;

        for (which, order_still_waits) in [(Backoffs::Deliveries, true), (Backoffs::All, false)] {
            let mut scene = scene();
            scene.fail(HOUR);
            let record = &mut scene.record;
            let retry = record.failure.as_ref().unwrap().retry.clone();
            record.deliveries.entry(TargetId::Files).or_default().retry = Some(retry.into());

            clear_backoffs(record, which);

            let of_order = &record.failure.as_ref().unwrap().retry;
            let of_delivery = record.deliveries[&TargetId::Files].retry.as_ref().unwrap();
            assert_eq!(is_waiting(of_order), order_still_waits, "{which:?}");
            assert!(!is_waiting(of_delivery), "{which:?}");
        }
    }
}
