//! A record that was made for other targets, such as one from another host's backup.

use crate::model::{Delivery, Record};

/// Every hook, reload and verification becomes pending at once, and its target holds nothing until
/// it is done. Files are left to the next inspection, which reads them.
pub fn start_deliveries_over(record: &mut Record) {
    record.forget_holdings();
    record.ignores_import = true;

    // Back-offs and the addresses that were found may be another host's.
    for (target, delivery) in &mut record.deliveries {
        if !target.stage().writes_files() {
            *delivery = Delivery {
                reload_after_delete: delivery.reload_after_delete,
                ..Delivery::default()
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::plan::delivery;
    use crate::plan::reconcile::samples::{declared, installed};

    #[test]
    fn no_hook_or_service_holds_anything_even_of_an_imported_revision() {
        let keys = "services = 'reloaded'\ndeploy_hook = 'true'\nverify = 'web.test:443'";
        let declaration = declared(keys).declaration;

        for is_imported in [false, true] {
            let mut record = installed(&declaration, 1);
            let current = record.current.as_mut().unwrap();
            current.adopted = is_imported;
            let end = Some(current.not_after);
            for wanted in delivery::wanted(&declaration, &record) {
                if !is_imported || wanted.target.stage().writes_files() {
                    let delivery = record.deliveries.entry(wanted.target).or_default();
                    delivery.done = Some(wanted.content);
                    delivery.in_use_until = end;
                }
            }

            start_deliveries_over(&mut record);

            let pending = delivery::pending(&declaration, &record);
            let mut stages: Vec<_> = pending.iter().map(|next| next.target.stage()).collect();
            stages.dedup();
            assert_eq!(stages, [Stage::Hook, Stage::Reload, Stage::Verify]);
            for holding in delivery::holdings(&declaration, &record) {
                let is_file = holding.target.stage().writes_files();
                assert_eq!(holding.not_after.is_some(), is_file, "{holding:?}");
            }
        }
    }
}
