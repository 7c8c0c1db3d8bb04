//! Tells a command that was confined from one that is wrong.

use nix::unistd::geteuid;

/// What to add to a service's error, by the words that its command printed. Empty if they show no refusal.
pub fn advice(error: &str, is_test: bool) -> String {
    let needs_root = is_test && !geteuid().is_root();
    advise(error, needs_root, own_unit().as_deref())
}

fn advise(error: &str, needs_root: bool, unit: Option<&str>) -> String {
    let is_read_only = error.contains("Read-only file system");
    let is_forbidden = error.contains("Operation not permitted");
    match unit {
        _ if needs_root && (is_read_only || is_forbidden || error.contains("Permission denied")) => {
            "; certkeeper does not run as root, so if the test needs root, set `test = false` for the service".into()
        }
        Some(unit) if is_read_only => format!(
            "; if the unit's sandbox is the cause, run `systemctl edit {unit}` and add `[Service]` and `ReadWritePaths=` with the folder that it writes to"
        ),
        Some(unit) if is_forbidden => {
            format!(
                "; if the unit's sandbox is the cause, run `systemctl edit {unit}` and add `[Service]`, `CapabilityBoundingSet=~`, `SystemCallFilter=` and `RestrictNamespaces=no`"
            )
        }
        _ => String::new(),
    }
}

/// The one of our units that this process runs in.
fn own_unit() -> Option<String> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let is_ours = |name: &&str| name.starts_with("certkeeper") && name.ends_with(".service");
    groups
        .lines()
        .flat_map(|line| line.split('/'))
        .find(is_ours)
        .map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_fits_the_refusal() {
        let unit = Some("certkeeper-renew.service");
        let read_only = "touch: cannot touch '/usr/x': Read-only file system";
        assert!(
            advise(read_only, false, unit)
                .contains("edit certkeeper-renew.service` and add `[Service]` and `Read")
        );
        assert!(
            advise("setns: Operation not permitted", false, unit).contains("RestrictNamespaces=no")
        );
        assert!(
            advise("open() failed (13: Permission denied)", true, None).contains("test = false")
        );
        assert_eq!(advise(read_only, false, None), "");
        assert_eq!(advise("unknown directive", true, unit), "");
    }
}
