//! `deploy`: delivering the current revision again.

use crate::model::Draft;
use crate::plan::Declaration;
use crate::plan::delivery::change::mark_pending;
use crate::plan::issuance::wishes::waive_windows;

/// Makes every delivery pending, and lets none wait for a window.
pub fn deploy(draft: &mut Draft, declaration: &Declaration) {
    let targets: Vec<_> = declaration.target_ids().cloned().collect();
    mark_pending(draft, &targets);
    waive_windows(draft, Some(declaration));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Fingerprint, TargetId};
    use crate::plan::command::fixtures::{draft, is_window_waived, scene};

    #[test]
    fn what_was_delivered_is_pending_again_at_once() {
        let scene = scene();
        for target in [TargetId::Files, TargetId::Service("app".into())] {
            let mut draft = draft(&scene);
            let delivery = draft.deliveries.entry(target.clone()).or_default();
            delivery.done = Some(Fingerprint::of("revision 1"));

            deploy(&mut draft, scene.declaration());

            assert_eq!(draft.deliveries[&target].done, None, "{target:?}");
            assert!(is_window_waived(&draft));
        }
    }
}
