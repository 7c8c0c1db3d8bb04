//! tokio wakes the waiters of one channel in random order, so a seed repeats only roughly. A
//! failure must therefore show its log.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use tracing::subscriber::{self, DefaultGuard};

use crate::os::sync::locked;

/// Keeps this thread's log, and prints it in one piece if the thread panics or runs alone.
pub(super) struct Log {
    seed: u64,
    text: Text,
    _subscriber: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn keep(seed: u64) -> Self {
        let text = Text::default();
        let writer = text.clone();
        let log = tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_writer(move || writer.clone());
        Self {
            seed,
            text,
            _subscriber: subscriber::set_default(log.finish()),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if thread::panicking() || env::var_os("SIMULATION_SEED").is_some() {
            let bytes = locked(&self.text.0);
            let text = String::from_utf8_lossy(&bytes);
            println!("the log of seed {}:\n{text}", self.seed);
        }
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        locked(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
