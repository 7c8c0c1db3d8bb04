//! The key-value trait on sled, with the guards that sled needs.
//!
//! The `dispatcher` thread gathers requests, so that concurrent jobs share one flush. The `worker`
//! thread makes the calls, each with a deadline, since sled can block for ever after a failed
//! write. It owns the `database`, which reopens, repairs and compacts itself.

mod database;
mod dispatcher;
mod files;
mod operations;
#[cfg(test)]
mod tests;
mod worker;

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use self::database::Shared;
use self::dispatcher::{Answer, Dispatcher, Operation, Request};
use super::{Change, Durability, KeyValue, KeyValuePair, StoreError};
use crate::model::Problem;
use crate::os::sync::locked;

/// How long the last flush may delay the exit. What it would have saved is rebuilt from the files.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sled {
    /// `None` only while it is being dropped.
    requests: Option<mpsc::Sender<Request>>,
    /// Disconnects when the database is closed.
    closed: Mutex<mpsc::Receiver<()>>,
    shared: Arc<Shared>,
}

impl Sled {
    /// The database opens with the first request. A damaged one is set aside, and an empty one
    /// takes its place.
    pub fn at(path: &Path) -> Result<Self, StoreError> {
        let (requests, queue) = mpsc::channel();
        let (still_open, closed) = mpsc::channel::<()>();
        let shared = Arc::new(Shared::new(path));

        let dispatcher = Dispatcher::new(shared.clone());
        spawn("store", move || {
            dispatcher.serve(&queue);
            drop(still_open);
        })?;

        Ok(Self {
            requests: Some(requests),
            closed: Mutex::new(closed),
            shared,
        })
    }

    async fn ask(&self, operation: Operation) -> Result<Answer, StoreError> {
        let (reply, answer) = oneshot::channel();
        let request = Request {
            generation: self.shared.generation(),
            operation,
            reply,
        };

        let requests = self.requests.as_ref().ok_or(StoreError::Closed)?;
        requests.send(request).map_err(|_| StoreError::Closed)?;
        answer.await.map_err(|_| StoreError::Closed)?
    }
}

/// Waits for the last flush, so that the next owner of the state finds sled's own lock free.
impl Drop for Sled {
    fn drop(&mut self) {
        self.requests = None;
        let _ = locked(&self.closed).recv_timeout(CLOSE_TIMEOUT);
    }
}

#[async_trait]
impl KeyValue for Sled {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.ask(Operation::Read(key.into())).await?.into_value())
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<KeyValuePair>, StoreError> {
        let prefix = prefix.to_owned();
        Ok(self.ask(Operation::Scan { prefix }).await?.into_entries())
    }

    async fn scan_after(
        &self,
        prefix: &str,
        key: &str,
        limit: usize,
    ) -> Result<Vec<KeyValuePair>, StoreError> {
        let prefix = prefix.to_owned();
        let key = key.to_owned();
        let scan = Operation::ScanAfter { prefix, key, limit };
        Ok(self.ask(scan).await?.into_entries())
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        let answer = self.ask(Operation::Write(changes, durability)).await?;
        Ok(answer.is_applied())
    }

    fn generation(&self) -> u64 {
        self.shared.generation()
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), StoreError> {
    match thread::Builder::new().name(name.into()).spawn(work) {
        Ok(_detached) => Ok(()),
        Err(error) => {
            let problem = Problem::new(error).context("cannot start a thread");
            Err(StoreError::Failed(problem))
        }
    }
}
