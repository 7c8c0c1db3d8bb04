//! One connection to etcd, with the lease and the secret that this host writes with.

use std::sync::{Arc, Mutex};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, LeaseId, Version, Write};
use super::layout;
use super::seal::{SecretId, Secrets};
use crate::config;
use crate::model::Problem;
use crate::os::sync::locked;

pub(super) struct Session {
    pub settings: Arc<config::Fleet>,
    pub backend: Arc<dyn Backend>,
    pub secrets: Secrets,
    pub secret: SecretId,
    pub lease: LeaseId,
    /// `HOST/INSTANCE`.
    pub process: String,
    pub ended: CancellationToken,
    pub cause: Mutex<Option<String>>,
}

/// A write, with its key as the mirror has it and its value not yet sealed.
pub enum Op {
    Put(String, Vec<u8>),
    /// It goes when this host's lease does.
    Lease(String, Vec<u8>),
    Delete(String),
}

impl Session {
    /// The first cause counts.
    pub(super) fn end(&self, cause: impl Into<String>) {
        locked(&self.cause).get_or_insert(cause.into());
        self.ended.cancel();
    }

    pub(super) fn live_key(&self) -> String {
        format!("{}{}", layout::LIVE, self.process)
    }

    pub(super) async fn commit(
        &self,
        expected: &[(String, Version)],
        ops: Vec<Op>,
    ) -> Result<Option<Version>, Problem> {
        self.commit_with(self.secret, expected, ops).await
    }

    pub(super) async fn commit_with(
        &self,
        secret: SecretId,
        expected: &[(String, Version)],
        ops: Vec<Op>,
    ) -> Result<Option<Version>, Problem> {
        let full = |key: &str| layout::prefix(&self.settings.name) + key;
        let put = |key: &str, plain: Vec<u8>, lease| {
            let value = if key == layout::FORMAT {
                plain
            } else {
                self.secrets.seal(secret, &full(key), &plain)?
            };
            Ok::<_, String>(Write::Put {
                key: full(key),
                value,
                lease,
            })
        };
        let writes = ops.into_iter().map(|op| match op {
            Op::Put(key, plain) => put(&key, plain, 0),
            Op::Lease(key, plain) => put(&key, plain, self.lease),
            Op::Delete(key) => Ok(Write::Delete(full(&key))),
        });
        let expected = expected
            .iter()
            .map(|(key, version)| (full(key), *version))
            .collect();
        let version = self
            .backend
            .commit(expected, writes.collect::<Result<_, _>>()?)
            .await?;
        crate::os::crash::point();
        Ok(version)
    }
}

/// None of our values can fail to be JSON.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
