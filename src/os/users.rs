//! Users and groups, by name or by number.

use nix::unistd::{Group, User};

use crate::model::Problem;
use crate::model::text::one_line;

pub fn user_id(user: &str) -> Result<u32, Problem> {
    resolve("user", user, |name| {
        Ok(User::from_name(name)?.map(|user| user.uid.as_raw()))
    })
}

pub fn group_id(group: &str) -> Result<u32, Problem> {
    resolve("group", group, |name| {
        Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()))
    })
}

/// Its number, if it has no name here.
pub fn user_name(id: u32) -> String {
    User::from_uid(id.into())
        .ok()
        .flatten()
        .map_or(id.to_string(), |user| user.name)
}

pub fn group_name(id: u32) -> String {
    Group::from_gid(id.into())
        .ok()
        .flatten()
        .map_or(id.to_string(), |group| group.name)
}

/// A number needs no entry in the user database: a container's users have none on the host.
fn resolve(
    kind: &str,
    name: &str,
    look_up: impl Fn(&str) -> nix::Result<Option<u32>>,
) -> Result<u32, Problem> {
    // To chown(2), the highest number means "leave it as it is".
    if let Some(id) = name.parse().ok().filter(|id| *id != u32::MAX) {
        return Ok(id);
    }
    let shown = one_line(name, 100);
    match look_up(name) {
        Ok(Some(id)) => Ok(id),
        Ok(None) => Err(Problem::from(format!(
            "there is no {kind} \"{shown}\" on this host; create it, or give its number"
        ))),
        Err(error) => Err(Problem::from(format!(
            "cannot look up the {kind} \"{shown}\": {}; give its number",
            error.desc()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_resolve() {
        assert_eq!(user_id("root"), Ok(0));
        assert_eq!(group_id("root"), Ok(0));
        assert_eq!(user_id("100999"), Ok(100_999));
        for name in ["no-such-name", "", "-1", "4294967295", "a\0b"] {
            assert!(
                group_id(name).unwrap_err().to_string().contains("no group"),
                "{name:?}"
            );
        }
    }
}
