//! Trying every way from a leaf towards a root (RFC 4158).

use super::Path;
use crate::model::Timestamp;
use crate::pki::chain::{Chain, MAX_CHAIN_LENGTH};
use crate::pki::leaf::Leaf;

/// Certificates that have signed each other make very many paths. A real chain takes a few checks.
const MAX_SIGNATURE_CHECKS: u32 = 100;

struct Search<'a> {
    leaf: &'a Leaf,
    candidates: &'a [Leaf],
    roots: &'a [Leaf],
    now: Option<Timestamp>,
    checks_left: u32,
    /// The issuers on the way that is being tried.
    way: Vec<&'a Leaf>,
}

/// A valid path before one that is not, then the one that lasts longest, then one to a known root,
/// and then the first in the order of the candidates.
pub fn best(leaf: &Leaf, candidates: &[Leaf], roots: &[Leaf], now: Option<Timestamp>) -> Path {
    let mut search = Search {
        leaf,
        candidates,
        roots,
        now,
        checks_left: MAX_SIGNATURE_CHECKS,
        way: Vec::new(),
    };
    search.best_from_here()
}

impl<'a> Search<'a> {
    /// A way ends only where it cannot go on, so that an expired issuer is never just left off.
    fn best_from_here(&mut self) -> Path {
        let mut best: Option<Path> = None;
        for issuer in self.next_issuers() {
            self.way.push(issuer);
            let path = self.best_from_here();
            self.way.pop();

            if best.as_ref().is_none_or(|best| self.is_better(&path, best)) {
                best = Some(path);
            }
        }
        best.unwrap_or_else(|| self.path())
    }

    fn next_issuers(&mut self) -> Vec<&'a Leaf> {
        let top = self.way.last().copied().unwrap_or(self.leaf);
        let mut issuers = Vec::new();
        if top.is_self_signed() || self.way.len() + 1 >= MAX_CHAIN_LENGTH {
            return issuers;
        }

        for candidate in self.candidates.iter().chain(self.roots) {
            let is_new = candidate != self.leaf
                && !self.way.contains(&candidate)
                && !issuers.contains(&candidate);
            if is_new && top.names_as_issuer(candidate) && self.checks_left > 0 {
                self.checks_left -= 1;
                if top.is_issued_by(candidate) {
                    issuers.push(candidate);
                }
            }
        }
        issuers
    }

    fn is_better(&self, path: &Path, other: &Path) -> bool {
        let rank = |path: &Path| (path.rank(), self.roots.contains(path.top()));
        rank(path) > rank(other)
    }

    fn path(&self) -> Path {
        let issuers: Vec<Leaf> = self.way.iter().copied().cloned().collect();
        let mut given = issuers.clone();
        given.retain(|issuer| self.candidates.contains(issuer));

        Path {
            chain: Chain::with_issuers(self.leaf.clone(), given),
            issuers,
            had_candidates: !self.candidates.is_empty(),
            now: self.now,
        }
    }
}
