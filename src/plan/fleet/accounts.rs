//! Whether this host's account at a CA, or the fleet's, is the newer one.

use crate::model::Fingerprint;

/// An account, as far as it exists.
#[derive(Clone, Copy, Debug)]
pub struct AccountId<'a> {
    pub key: Option<Fingerprint>,
    pub url: Option<&'a str>,
}

pub struct AccountFacts<'a> {
    pub own: AccountId<'a>,
    pub fleet: AccountId<'a>,
    /// The fleet has had this host's key, and has replaced it.
    pub is_own_key_former: bool,
    /// This host has had the fleet's key, and has put it away as deactivated.
    pub is_fleet_key_retired: bool,
    /// The URL of an account that the CA has just accepted.
    pub proven_url: Option<&'a str>,
}

pub fn is_own_newer(facts: &AccountFacts<'_>) -> bool {
    let AccountFacts { own, fleet, .. } = facts;
    if facts.is_own_key_former {
        return false;
    }
    if fleet.key.is_none() {
        return own.key.is_some();
    }
    if fleet.key == own.key {
        return own.url.is_some() && (fleet.url.is_none() || facts.proven_url == own.url);
    }

    // A new key for the same account, or the first account beside a key that has none.
    facts.is_fleet_key_retired
        || (own.url.is_some() && (fleet.url.is_none() || fleet.url == own.url))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(key: &str, url: Option<&'static str>) -> AccountId<'static> {
        AccountId {
            key: Some(Fingerprint::of(key)),
            url,
        }
    }

    fn facts(own: AccountId<'static>, fleet: AccountId<'static>) -> AccountFacts<'static> {
        AccountFacts {
            own,
            fleet,
            is_own_key_former: false,
            is_fleet_key_retired: false,
            proven_url: None,
        }
    }

    #[test]
    fn the_fleets_account_stands_unless_this_host_knows_better() {
        let none = AccountId {
            key: None,
            url: None,
        };
        let first = account("a", Some("/1"));
        let new_key = account("b", Some("/1"));
        let new_url = account("a", Some("/2"));
        let other = account("b", Some("/2"));
        let cases = [
            (facts(none, none), false),
            (facts(first, none), true),
            (facts(first, account("a", None)), true),
            (facts(first, first), false),
            (facts(new_key, first), true),
            (
                AccountFacts {
                    is_own_key_former: true,
                    ..facts(first, new_key)
                },
                false,
            ),
            (facts(new_url, first), false),
            (
                AccountFacts {
                    proven_url: Some("/2"),
                    ..facts(new_url, first)
                },
                true,
            ),
            (facts(other, first), false),
            (
                AccountFacts {
                    is_fleet_key_retired: true,
                    ..facts(none, first)
                },
                true,
            ),
        ];

        for (row, (facts, expected)) in cases.iter().enumerate() {
            assert_eq!(is_own_newer(facts), *expected, "row {row}");
        }
    }
}
