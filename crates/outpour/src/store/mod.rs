//! Where events and lanes are kept. A store moves rows and holds no policy.
//!
//! Every call is atomic, and may be made again after an error, whether or not it took effect.

#[cfg(test)]
mod conformance;
mod feed;
mod inspection;
mod lanes;
mod log;
mod memory;
mod reader;
mod registry;
mod schedule;
#[cfg(feature = "sql")]
pub(crate) mod sql;

use std::{any::Any, sync::Arc, time::Duration};

pub(crate) use self::{
    feed::Feed,
    inspection::*,
    lanes::*,
    log::*,
    memory::Memory,
    reader::{Read, Reader},
    registry::*,
    schedule::Schedule,
};
use crate::engine::KeyScope;

pub(crate) trait Store: Log + Lanes + Registry + Inspection + Schedule + Send + Sync + 'static {
    /// How long a lane may gather changes before it saves them.
    fn save_every(&self) -> Duration;

    /// Whether events outlive the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// If the whole outbox is one tenant's. Its events are then read as that tenant's, whatever was recorded.
    fn tenant(&self) -> Option<&str> {
        None
    }

    fn scope(&self) -> KeyScope {
        if self.tenant().is_some() { KeyScope::Key } else { KeyScope::TenantAndKey }
    }
}

/// Stands in for a timed lease, and ends when it is dropped or with the process.
pub(crate) type Lock = Arc<dyn Any + Send + Sync>;
