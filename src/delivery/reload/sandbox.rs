//! Tells a command that was confined from one that is wrong. Its errno never reaches us, its
//! exit status does not name the cause, and our unit confines the commands that are wrong too. So
//! only the words that it printed can show that. They choose a hint, and decide nothing else.

use std::fs;

use crate::delivery::with_advice;
use crate::model::Problem;
use crate::os::sync::blocking;
use crate::os::users;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    ReadOnly,
    NotPermitted,
    Denied,
}

impl Refusal {
    fn shown_by(problem: &Problem) -> Option<Self> {
        if problem.what.contains("Read-only file system") {
            Some(Self::ReadOnly)
        } else if problem.what.contains("Operation not permitted") {
            Some(Self::NotPermitted)
        } else if problem.what.contains("Permission denied") {
            Some(Self::Denied)
        } else {
            None
        }
    }
}

pub async fn advise_on_test(problem: Problem) -> Problem {
    if users::is_root() {
        advise_on_reload(problem).await
    } else {
        advise_without_root(problem)
    }
}

pub async fn advise_on_reload(problem: Problem) -> Problem {
    match blocking(|| Ok(own_unit())).await {
        Ok(Some(unit)) => advise_in_unit(problem, &unit),
        _ => problem,
    }
}

fn advise_without_root(problem: Problem) -> Problem {
    if Refusal::shown_by(&problem).is_none() {
        return problem;
    }
    let advice = "certkeeper does not run as root, so if the test needs root, set `test = false` \
                  for the service";
    with_advice(problem, advice)
}

fn advise_in_unit(problem: Problem, unit: &str) -> Problem {
    let lines = match Refusal::shown_by(&problem) {
        Some(Refusal::ReadOnly) => {
            "`[Service]` and `ReadWritePaths=` with the folder that it writes to"
        }
        Some(Refusal::NotPermitted) => {
            "`[Service]`, `CapabilityBoundingSet=~`, `SystemCallFilter=` and \
             `RestrictNamespaces=no`"
        }
        Some(Refusal::Denied) | None => return problem,
    };
    let advice =
        format!("if the unit's sandbox is the cause, run `systemctl edit {unit}` and add {lines}");
    with_advice(problem, advice)
}

/// The one of our units that this process runs in.
fn own_unit() -> Option<String> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut names = groups.lines().flat_map(|line| line.split('/'));
    let unit = names.find(|name| name.starts_with("certkeeper") && name.ends_with(".service"))?;
    Some(unit.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_fits_the_refusal() {
        let in_unit = |output| advise_in_unit(Problem::new(output), "certkeeper-renew.service").fix;
        let without_root = |output| advise_without_root(Problem::new(output)).fix;

        let fix = in_unit("touch: cannot touch '/usr/x': Read-only file system").unwrap();
        assert!(fix.contains("edit certkeeper-renew.service` and add `[Service]` and `Read"));
        let fix = in_unit("setns: Operation not permitted").unwrap();
        assert!(fix.contains("RestrictNamespaces=no"));
        let fix = without_root("open() failed (13: Permission denied)").unwrap();
        assert!(fix.contains("test = false"));

        assert_eq!(in_unit("unknown directive"), None);
        assert_eq!(without_root("unknown directive"), None);
    }
}
