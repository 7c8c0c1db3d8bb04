//! How much may run at once, so that the open files never run out.

/// For the store, the lock, sockets, signals and the log.
const RESERVED_FILES: usize = 36;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// For all issuers together.
    pub orders: usize,
    /// Batches of inspections.
    pub inspections: usize,
    /// Steps that write files.
    pub files: usize,
    /// For hooks, clean-up and reloads, each.
    pub commands: usize,
    pub verifications: usize,
    /// Slow jobs that have given their place to another.
    pub overflow: usize,
    pub metrics_clients: usize,
}

impl Sizes {
    /// The challenge listeners take up to a quarter of the limit besides. An order holds up to
    /// five files at once, and a command four.
    pub fn for_open_files(limit: usize) -> Self {
        let available = limit.saturating_sub(RESERVED_FILES);
        let share = |divisor: usize, most: usize| (available / divisor).clamp(1, most);

        Self {
            orders: share(16, 4096),
            inspections: share(32, 8),
            files: share(64, 8),
            commands: share(60, 16),
            verifications: share(15, 64),
            overflow: share(32, 1024),
            metrics_clients: share(12, 64),
        }
    }

    /// The sizes with one issuer's share of the orders.
    pub(super) fn for_one_of(self, issuers: usize) -> Self {
        Self {
            orders: self.orders / issuers.max(1),
            ..self
        }
    }
}
