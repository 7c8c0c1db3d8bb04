//! Users and groups, by name or by number.

use rustix::process::{getegid, geteuid};

use crate::model::Problem;
use crate::model::text::one_line;

/// The user that this thread acts as.
pub fn effective_user_id() -> u32 {
    geteuid().as_raw()
}

/// The group that this thread acts as.
pub fn effective_group_id() -> u32 {
    getegid().as_raw()
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// The number of a user that is given by name or by number.
pub fn user_id(user: &str) -> Result<u32, UnknownName> {
    parse_id(user)
        .or_else(|| Some(uzers::get_user_by_name(user)?.uid()))
        .ok_or_else(|| UnknownName::User(user.to_owned()))
}

/// The number of a group that is given by name or by number.
pub fn group_id(group: &str) -> Result<u32, UnknownName> {
    parse_id(group)
        .or_else(|| Some(uzers::get_group_by_name(group)?.gid()))
        .ok_or_else(|| UnknownName::Group(group.to_owned()))
}

/// A number needs no entry in the user database: a container's users have none on the host.
fn parse_id(text: &str) -> Option<u32> {
    // To chown(2), the highest number means "leave it as it is".
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// The user's name, or its number if it has no name on this host.
pub fn user_name(id: u32) -> String {
    match uzers::get_user_by_uid(id) {
        Some(user) => user.name().to_string_lossy().into_owned(),
        None => id.to_string(),
    }
}

/// The group's name, or its number if it has no name on this host.
pub fn group_name(id: u32) -> String {
    match uzers::get_group_by_gid(id) {
        Some(group) => group.name().to_string_lossy().into_owned(),
        None => id.to_string(),
    }
}

/// The groups that a user gets when it logs in.
pub struct Groups {
    pub primary: u32,
    /// The primary group is among them.
    pub all: Vec<u32>,
}

/// `None` if the user has no entry on this host.
pub fn groups_of(user_id: u32) -> Option<Groups> {
    let user = uzers::get_user_by_uid(user_id)?;
    let primary = user.primary_group_id();

    // The library leaves out a group that has no name, which the primary one may lack.
    let named = user.groups().unwrap_or_default();
    let mut all: Vec<u32> = named.iter().map(uzers::Group::gid).collect();
    if !all.contains(&primary) {
        all.push(primary);
    }
    Some(Groups { primary, all })
}

/// A name that this host's user database does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.to_problem())]
pub enum UnknownName {
    User(String),
    Group(String),
}

impl UnknownName {
    fn to_problem(&self) -> Problem {
        let missing = match self {
            Self::User(name) => format!("user \"{}\"", one_line(name, 100)),
            Self::Group(name) => format!("group \"{}\"", one_line(name, 100)),
        };
        Problem::new(format!("there is no {missing} on this host"))
            .with_fix("create it, or give its number")
    }
}

impl From<UnknownName> for Problem {
    fn from(error: UnknownName) -> Self {
        error.to_problem()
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
            let error = group_id(name).unwrap_err();
            assert!(error.to_string().contains("no group"), "{name:?}");
        }
    }
}
