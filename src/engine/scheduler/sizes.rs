//! How much may run at once, so that the open files never run out and memory stays small.

use crate::os::open_files;

/// The orders at once at a CA whose `concurrency` nobody has fixed. It is high, since the ACME
/// transport sends fewer requests as soon as the CA refuses one.
const MOST_ADAPTIVE_ORDERS: usize = 256;
/// Enough to keep a nearby CA busy.
const FEWEST_ADAPTIVE_ORDERS: usize = 24;
/// An order in progress takes about 200 KiB, which is as much as this many certificates.
const CERTIFICATES_PER_ORDER: usize = 30;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// For all issuers together.
    pub orders: usize,
    /// Requests for renewal information, for all issuers together.
    pub renewal_info: usize,
    /// For an issuer whose `concurrency` is not fixed.
    pub adaptive_orders: usize,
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
            adaptive_orders: MOST_ADAPTIVE_ORDERS,
            inspections: open_files::INSPECTIONS.within(limit).min(8),
            files: open_files::FILE_STEPS.within(limit).min(8),
            commands: open_files::COMMANDS.within(limit).min(16),
            verifications: open_files::VERIFICATIONS.within(limit).min(64),
            overflow: open_files::OVERFLOW.within(limit).min(1024),
        }
    }

    /// Orders and certificates share the memory, so a large host has fewer orders in progress.
    pub(super) fn beside(self, certificates: usize) -> Self {
        let room = MOST_ADAPTIVE_ORDERS.saturating_sub(certificates / CERTIFICATES_PER_ORDER);
        Self {
            adaptive_orders: room.max(FEWEST_ADAPTIVE_ORDERS),
            ..self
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_host_has_fewer_orders_in_progress() {
        for (certificates, orders) in [(1, 256), (200, 250), (3000, 156), (10_000, 24)] {
            let sizes = Sizes::for_open_files(1 << 20).beside(certificates);
            assert_eq!(sizes.adaptive_orders, orders, "{certificates}");
        }
    }
}
