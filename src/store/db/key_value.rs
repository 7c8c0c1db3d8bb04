//! The little that the store needs from a database.

use async_trait::async_trait;

use super::StoreError;

/// A key and its value.
pub type KeyValuePair = (String, Vec<u8>);

/// sled implements it, and so does a map for the tests.
#[async_trait]
pub trait KeyValue: Send + Sync {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// In key order.
    async fn scan(&self, prefix: &str) -> Result<Vec<KeyValuePair>, StoreError>;

    /// The first `limit` entries under the prefix whose keys come after this one, in key order.
    async fn scan_after(
        &self,
        prefix: &str,
        key: &str,
        limit: usize,
    ) -> Result<Vec<KeyValuePair>, StoreError>;

    /// Applies all changes if every expectation holds, else none, and says which.
    /// After an error, either may have happened.
    async fn write(&self, changes: Vec<Change>, durability: Durability)
    -> Result<bool, StoreError>;

    /// Rises whenever writes that had succeeded may be gone, as when the database was reopened or
    /// replaced.
    fn generation(&self) -> u64;
}

#[derive(Clone, Debug)]
pub struct Change {
    pub key: String,
    pub expect: Expect,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

impl Change {
    pub fn put(key: String, value: Vec<u8>) -> Self {
        Self {
            key,
            expect: Expect::Anything,
            value: Some(value),
        }
    }

    pub fn delete(key: String) -> Self {
        Self {
            key,
            expect: Expect::Anything,
            value: None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Expect {
    Anything,
    /// `None` expects the key to be absent.
    Exactly(Option<Vec<u8>>),
}

impl Expect {
    pub fn holds(&self, found: Option<&[u8]>) -> bool {
        match self {
            Self::Anything => true,
            Self::Exactly(expected) => expected.as_deref() == found,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// On disk, with all earlier writes, when the call returns.
    Now,
    /// For facts that a crash may lose, because the job that found them can be repeated harmlessly.
    Soon,
}
