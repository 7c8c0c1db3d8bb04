//! What a run must have met. If one of these never happens, it shows too little.

use crate::simulation::coverage::{commands_and_keys, stands_for};
use crate::simulation::seeds::assert_all_happened;
use crate::simulation::world::Tally;

/// The tally's count of seeds.
pub(super) const RUNS: &str = "runs";
/// So many seeds meet the rare events too.
const LONG_RUN: u64 = 24;

const USUAL_EVENTS: &[&str] = &[
    "host killed",
    "host frozen",
    "host cut off",
    "host without the CA",
    "quorum lost",
    "member lost",
    "compaction",
    "etcd wiped",
    "etcd restored",
    "resumed order",
    "rightly ok",
    "reload that does nothing",
];

const RARE_EVENTS: &[&str] = &[
    "order without etcd",
    "command renew --force",
    "command deploy",
    "command rollback",
    "command pause",
    "revocation passed on",
    "validation by Http01",
    "validation by Dns01",
    "command revoke unspecified",
    "command revoke key-compromise",
    "command revoke affiliation-changed",
    "command revoke superseded",
    "command revoke cessation-of-operation",
    "revoke on a paused host",
    "revoke on a lagging host",
    "revoke on a cut-off host",
    "revoked by the CA",
    "command restore",
    "command restore --force",
    "rename",
    "retirement",
    "names edited",
    "optional name lost",
    "clashing section",
    "the only ordering host leaves",
    "receiver with no sender",
    "key service.window",
];

/// What the simulation of one host leaves to this one.
const OF_A_FLEET: [&str; 4] = [
    "command fleet",
    "key fleet",
    "key certificate.shared",
    "key certificate.receive",
];

/// Each reason, with what it is the reason for.
const NOT_SIMULATED: &[(&str, &[&str])] = &[
    ("It only prints what etcd holds.", &["command fleet"]),
    (
        "It says how etcd is reached, which the simulated etcd stands in for.",
        &[
            "key fleet.name",
            "key fleet.ca_file",
            "key fleet.client_cert_file",
            "key fleet.client_key_file",
            "key fleet.username",
            "key fleet.password",
        ],
    ),
    (
        "It changes only how values are sealed. All hosts have the same `secret_file`.",
        &["key fleet.secret", "key fleet.old_secret"],
    ),
];

pub(super) fn assert_is_enough(tally: &Tally) {
    assert_all_happened(tally, USUAL_EVENTS);
    if tally[RUNS] >= LONG_RUN {
        assert_all_happened(tally, RARE_EVENTS);
    }

    let is_in = |entries: &[&str], item: &str| entries.iter().any(|entry| stands_for(entry, item));
    let is_listed = |item: &str| NOT_SIMULATED.iter().any(|(_, list)| is_in(list, item));
    let items = commands_and_keys();
    let mut wanted: Vec<_> = items.iter().map(String::as_str).collect();
    wanted.retain(|item| is_in(&OF_A_FLEET, item) && !is_listed(item));
    assert_all_happened(tally, &wanted);
}
