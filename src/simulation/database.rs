//! A database that can come back empty or old.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::model::Timestamp;
use crate::store::db::{Change, Durability, KeyValue, Memory};

pub(super) struct Database {
    pub contents: Arc<Memory>,
    pub generation: u64,
    copy: Vec<(String, Vec<u8>)>,
    pub full_until: Timestamp,
    pub writes: u64,
}

impl Database {
    pub fn new(now: Timestamp) -> Self {
        Self {
            contents: Arc::default(),
            generation: 0,
            copy: Vec::new(),
            full_until: now,
            writes: 0,
        }
    }

    pub fn lose_unsynced_writes(&self) {
        self.contents.crash();
    }

    pub fn lose_all(&mut self) {
        (self.contents, self.generation) = (Arc::default(), self.generation + 1);
    }

    pub fn keep_a_copy(&mut self) {
        self.copy = self.contents.scan("").now_or_never().unwrap().unwrap();
    }

    pub fn go_back_to_the_copy(&mut self) {
        self.lose_all();
        let changes = self
            .copy
            .iter()
            .map(|(key, value)| Change::put(key.clone(), value.clone()))
            .collect();
        self.contents
            .write(changes, Durability::Now)
            .now_or_never()
            .unwrap()
            .unwrap();
    }
}
