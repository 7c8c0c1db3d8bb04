//! One connection to etcd, with the lease and the secret that this host writes with.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, LeaseId, NO_LEASE, Version, Write};
use super::layout;
use super::seal::{SecretId, Secrets};
use crate::config;
use crate::model::Problem;
use crate::os::crash;

pub(super) struct Session {
    pub settings: Arc<config::Fleet>,
    pub backend: Arc<dyn Backend>,
    pub secrets: Secrets,
    /// The one of `secrets` that the fleet writes with.
    pub secret: SecretId,
    pub lease: LeaseId,
    /// `HOST/INSTANCE`.
    pub process: String,
    pub ended: CancellationToken,
    /// Why it has ended.
    pub cause: OnceLock<Problem>,
}

/// A write. Its key lacks the fleet's prefix, and its value is not yet sealed.
pub(super) enum Operation {
    Put(String, Vec<u8>),
    /// The key goes when this host's lease does.
    PutOnLease(String, Vec<u8>),
    Delete(String),
}

impl Session {
    /// The first cause counts.
    pub fn end(&self, cause: Problem) {
        self.cause.get_or_init(|| cause);
        self.ended.cancel();
    }

    pub fn live_key(&self) -> String {
        layout::live(&self.process)
    }

    /// `None` if a key's version is not as expected.
    pub async fn commit(
        &self,
        expected: &[(String, Version)],
        operations: Vec<Operation>,
    ) -> Result<Option<Version>, Problem> {
        self.commit_under(self.secret, expected, operations).await
    }

    /// Seals the values with this secret, and not with the one in use.
    pub async fn commit_under(
        &self,
        secret: SecretId,
        expected: &[(String, Version)],
        operations: Vec<Operation>,
    ) -> Result<Option<Version>, Problem> {
        let expected = expected
            .iter()
            .map(|(key, version)| (self.full_key(key), *version))
            .collect();

        let mut writes = Vec::with_capacity(operations.len());
        for operation in operations {
            writes.push(match operation {
                Operation::Put(key, plain) => self.put(secret, &key, plain, NO_LEASE)?,
                Operation::PutOnLease(key, plain) => self.put(secret, &key, plain, self.lease)?,
                Operation::Delete(key) => Write::Delete(self.full_key(&key)),
            });
        }

        let version = self.backend.commit(expected, writes).await?;
        crash::point();
        Ok(version)
    }

    fn put(
        &self,
        secret: SecretId,
        key: &str,
        plain: Vec<u8>,
        lease: LeaseId,
    ) -> Result<Write, Problem> {
        let full_key = self.full_key(key);
        let value = if key == layout::FORMAT {
            plain
        } else {
            self.secrets.seal(secret, &full_key, &plain)?
        };
        Ok(Write::Put {
            key: full_key,
            value,
            lease,
        })
    }

    fn full_key(&self, key: &str) -> String {
        layout::prefix(&self.settings.name) + key
    }
}

/// None of our values can fail to be JSON.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
