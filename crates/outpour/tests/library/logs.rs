//! Catches what is logged on the current thread.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex},
};

use tracing::subscriber::DefaultGuard;

#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Vec<u8>>>);

impl Logs {
    pub fn catch() -> (Self, DefaultGuard) {
        // With a single subscriber, `tracing` asks only the thread that first reaches a log line whether anyone wants it.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::fmt().with_writer(io::sink).finish());
        let logs = Self::default();
        let writer = logs.clone();
        (logs, tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish()))
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        str::from_utf8(&self.0.lock().unwrap())
            .unwrap()
            .lines()
            .filter(|line| line.contains(text))
            .map(String::from)
            .collect()
    }
}

impl Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
