//! Reading the entries under a prefix. What cannot be read is set aside.

use std::str;

use futures_util::future::join;
use serde::de::{DeserializeOwned, Error};

use super::{Change, Durability, KeyValuePair, Store, StoreError, UNREADABLE};
use crate::os::sync::parallel_map;

/// Entries that are read at once from a table which may be large. So many take about a megabyte.
pub(super) const PAGE_LENGTH: usize = 1000;

impl Store {
    /// The entries under a prefix at one moment, with it taken off their keys.
    pub(super) async fn table<T: DeserializeOwned + Send>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let entries = self.kv.scan(prefix).await?;
        let values = decode_all(&entries);

        let mut rows = Vec::with_capacity(entries.len());
        let mut add = |key: &str, value| rows.push((key.to_owned(), value));
        self.visit_readable(prefix, entries, values, &mut add).await;
        Ok(rows)
    }

    /// Goes through a large table in pages. The database reads the next while one is decoded.
    pub(super) async fn for_each_row<T: DeserializeOwned + Send>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(&str, T),
    ) -> Result<(), StoreError> {
        let mut page = self.kv.scan_after(prefix, "", PAGE_LENGTH).await?;
        while !page.is_empty() {
            let decode = async { decode_all(&page) };
            let (next, values) = join(self.page_after(prefix, &page), decode).await;
            self.visit_readable(prefix, page, values, &mut visit).await;
            page = next?;
        }
        Ok(())
    }

    async fn page_after(
        &self,
        prefix: &str,
        page: &[KeyValuePair],
    ) -> Result<Vec<KeyValuePair>, StoreError> {
        match page.get(PAGE_LENGTH - 1) {
            Some((last, _)) => self.kv.scan_after(prefix, last, PAGE_LENGTH).await,
            None => Ok(Vec::new()),
        }
    }

    /// `values` has one result for each of the `entries`.
    async fn visit_readable<T>(
        &self,
        prefix: &str,
        entries: Vec<KeyValuePair>,
        values: Vec<serde_json::Result<T>>,
        visit: &mut impl FnMut(&str, T),
    ) {
        for ((key, bytes), value) in entries.into_iter().zip(values) {
            match value {
                Ok(value) => visit(key.strip_prefix(prefix).unwrap_or(&key), value),
                Err(error) => self.set_aside(key, bytes, error).await,
            }
        }
    }

    async fn set_aside(&self, key: String, bytes: Vec<u8>, error: serde_json::Error) {
        tracing::warn!(
            "set aside the unreadable record {key:?} ({error}); it is rebuilt from the files"
        );
        let changes = vec![
            Change::put(format!("{UNREADABLE}{key}"), bytes),
            Change::delete(key),
        ];
        // If this fails, the record's next change overwrites it.
        let _ = self.write(changes, Durability::Soon).await;
    }
}

fn decode_all<T: DeserializeOwned + Send>(entries: &[KeyValuePair]) -> Vec<serde_json::Result<T>> {
    parallel_map(entries, |share| {
        share.iter().map(|(_, bytes)| decode(bytes)).collect()
    })
}

/// Checking the encoding of the whole is much faster than that of each string.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(bytes).map_err(Error::custom)?)
}
