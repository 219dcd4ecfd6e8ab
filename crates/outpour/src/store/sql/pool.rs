//! A pool of connections to a database server, and the rules for using one again.

use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use deadpool::managed::{Manager, Object, Pool, PoolError, QueueMode};

use crate::{Error, Result};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);
/// A connection that is given up after this long has probably gone silent, and the idle ones with it.
pub(super) const SUSPICIOUS: Duration = Duration::from_secs(2);
/// The drivers never shrink their buffers, so a connection that has carried more at once is closed.
const WIDEST: usize = 4 << 20;

pub(super) fn new<M: Manager>(connections: usize, manager: M) -> Result<Pool<M>> {
    // The latest first, so that those which a quiet relay doesn't need grow old and are closed.
    Pool::builder(manager).max_size(connections).queue_mode(QueueMode::Lifo).build().map_err(Error::invalid)
}

/// A connection in use. Unless it is handed back, as when a call is cancelled, it is closed, and its transaction with it.
pub(super) struct Loan<M: Manager> {
    connection: Option<Object<M>>,
    started: Instant,
    spoilt: AtomicBool,
}

impl<M: Manager<Error = Error>> Loan<M> {
    pub async fn take(pool: &Pool<M>) -> Result<Self> {
        let connection = match pool.get().await {
            Ok(connection) => Some(connection),
            Err(PoolError::Backend(error)) => return Err(error),
            Err(error) => return Err(Error::database(error)),
        };
        pool.retain(|_, metrics| metrics.last_used() < MAX_IDLE);
        Ok(Self { connection, started: Instant::now(), spoilt: AtomicBool::new(false) })
    }

    /// It is not to be used again.
    pub fn spoil(&self) {
        self.spoilt.store(true, Ordering::Relaxed);
    }

    pub fn has_carried(&self, bytes: usize) {
        if bytes > WIDEST {
            self.spoil();
        }
    }

    pub fn hand_back(mut self) {
        let is_spoilt = *self.spoilt.get_mut();
        drop(self.connection.take().filter(|_| is_spoilt).map(Object::take));
    }
}

impl<M: Manager> Deref for Loan<M> {
    type Target = M::Type;

    fn deref(&self) -> &M::Type {
        self.connection.as_ref().expect("only taken when the loan ends")
    }
}

impl<M: Manager> DerefMut for Loan<M> {
    fn deref_mut(&mut self) -> &mut M::Type {
        self.connection.as_mut().expect("only taken when the loan ends")
    }
}

impl<M: Manager> Drop for Loan<M> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let pool = Object::pool(&connection).filter(|_| self.started.elapsed() >= SUSPICIOUS);
            drop(Object::take(connection));
            pool.into_iter().for_each(|pool| drop(pool.retain(|_, _| false)));
        }
    }
}
