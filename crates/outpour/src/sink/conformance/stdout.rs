//! The suite on standard output.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex},
};

use super::*;
use crate::sink::Stdout;

/// What was written, and whether writing fails.
#[derive(Clone, Default)]
struct Pipe(Arc<Mutex<(Vec<u8>, bool)>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (written, fails) = &mut *self.0.lock().unwrap();
        if *fails { Err(io::ErrorKind::StorageFull.into()) } else { written.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Rig for (Stdout, Pipe) {
    async fn start() -> Self {
        let pipe = Pipe::default();
        (Stdout::to(pipe.clone()), pipe)
    }

    fn sink(&self) -> &dyn Sink {
        &self.0
    }

    fn set_reachable(&self, reachable: bool) {
        self.1.0.lock().unwrap().1 = !reachable;
    }

    async fn received(&self) -> Vec<Event> {
        str::from_utf8(&self.1.0.lock().unwrap().0)
            .unwrap()
            .lines()
            .map(|line| Event::from_json(line).unwrap())
            .collect()
    }
}

conformance!((Stdout, Pipe));
