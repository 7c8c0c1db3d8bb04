//! The part of a record that the certificate's files could not tell, so it is kept in a plain file too.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ChallengeResponse, Fingerprint, RetryState, Revision, Service, Timestamp, Wait};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnedResources {
    /// Each is entered before it is created.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<PathBuf, Owned>,
    /// The services to reload when an output is deleted on retirement, which may leave the config with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Arc<Service>>,
    /// Each is entered before it is published.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<Published>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub revoked: BTreeMap<Revision, Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<super::extras::Pause>,
}

impl OwnedResources {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What the plain file holds: nothing that ends with the process, and no back-off.
    pub fn lasting(&self) -> Self {
        let outside = self
            .published
            .iter()
            .filter(|published| published.response.is_outside());
        let published = outside
            .map(|published| Published {
                retry: published.retry.as_ref().map(without_back_off),
                ..published.clone()
            })
            .collect();
        Self {
            published,
            ..self.clone()
        }
    }
}

/// An output path that is certkeeper's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Owned {
    /// The digest of what was last written there.
    pub written: Option<Fingerprint>,
    /// The digest of what is about to be, so that after a crash either is known as ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writing: Option<Fingerprint>,
    pub delete_on_retire: bool,
    /// The folders made for it, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<PathBuf>,
    /// The size and time of its password file; never anything derived from the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_stamp: Option<Fingerprint>,
    /// The file that an `in_place` output was last written to. Another user may have swapped it since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inode: Option<Fingerprint>,
}

impl Owned {
    pub fn is_our_content(&self, digest: Fingerprint) -> bool {
        [self.written, self.writing].contains(&Some(digest))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Published {
    /// The attempt that needs it; 0 for a dry run.
    pub attempt: u64,
    #[serde(rename = "placement")]
    pub response: ChallengeResponse,
    /// Failures to withdraw it.
    #[serde(rename = "trouble", default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rollback {
    pub to: Revision,
    /// The counter at the time. Any later revision ends the rollback.
    pub counter: Revision,
    pub at: Timestamp,
    /// What was declared at the time. An edit ends the hold on renewals.
    pub declared: Fingerprint,
}

/// A `remove` that was asked for and has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Removal {
    pub force: bool,
}

fn without_back_off(trouble: &RetryState) -> RetryState {
    RetryState {
        count: 1,
        wait: Wait {
            since: trouble.since,
            until: trouble.since,
        },
        ..trouble.clone()
    }
}
