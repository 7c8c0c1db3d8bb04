//! How much may run at once, so that the open files never run out.

use crate::os::open_files;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// For all issuers together.
    pub orders: usize,
    /// Requests for renewal information, for all issuers together.
    pub renewal_info: usize,
    /// Batches of inspections.
    pub inspections: usize,
    /// Steps that write files.
    pub files: usize,
    /// For hooks, clean-up and reloads, each.
    pub commands: usize,
    pub verifications: usize,
    /// Slow jobs that have given their place to another.
    pub overflow: usize,
}

impl Sizes {
    pub fn for_open_files(limit: usize) -> Self {
        Self {
            orders: open_files::ORDERS.within(limit).min(4096),
            renewal_info: open_files::RENEWAL_INFO.within(limit),
            inspections: open_files::INSPECTIONS.within(limit).min(8),
            files: open_files::FILE_STEPS.within(limit).min(8),
            commands: open_files::COMMANDS.within(limit).min(16),
            verifications: open_files::VERIFICATIONS.within(limit).min(64),
            overflow: open_files::OVERFLOW.within(limit).min(1024),
        }
    }

    /// The sizes with one issuer's share of the orders and requests.
    pub(super) fn for_one_of(self, issuers: usize) -> Self {
        Self {
            orders: self.orders / issuers.max(1),
            renewal_info: self.renewal_info / issuers.max(1),
            ..self
        }
    }
}
