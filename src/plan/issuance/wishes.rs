//! What both commands and jobs ask of a certificate's deliveries.

use crate::model::{Record, TargetId};
use crate::plan::Declaration;

/// Lets each service be reloaded outside its window, once. It is for what a person asks for, and
/// for a certificate that is revoked.
pub fn waive_windows(record: &mut Record, declaration: Option<&Declaration>) {
    let Some(declaration) = declaration else {
        return;
    };

    for service in declaration.windows.keys() {
        let target = TargetId::Service(service.clone());
        record.deliveries.entry(target).or_default().is_urgent = true;
    }
}
