//! Numbers that must not be mixed up.

use std::{ops::Add, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Event;

/// An event's number in the log. The first is 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Seq(pub i64);

impl Seq {
    /// Stands in for the number of an event that was never in the log.
    pub const UNRECORDED: Self = Self(0);
    pub const END: Self = Self(i64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// A row's number among one lane's parked and dead events. It grows in the order of parking.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position(pub i64);

impl Position {
    /// Before any row.
    pub const FIRST: Self = Self(i64::MIN);
}

/// Stands for a tenant and key. It is stored, so the function must never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(pub i64);

impl KeyHash {
    pub fn of(event: &Event) -> Self {
        Self::new(event.tenant.as_deref(), event.key.as_deref(), event.id)
    }

    pub fn new(tenant: Option<&str>, key: Option<&str>, id: Uuid) -> Self {
        let hash = match key {
            Some(key) => xxh3_64_with_seed(key.as_bytes(), tenant.map_or(0, |tenant| xxh3_64(tenant.as_bytes()))),
            // An event without a key is a key of its own.
            None => xxh3_64(id.as_bytes()),
        };
        Self(hash.cast_signed())
    }

    /// From bits that the filter of parked keys doesn't use. The statement that moves parked rows does the same.
    pub fn shard(self, shards: usize) -> usize {
        ((self.0 >> 52) & 4095) as usize % shards
    }
}

/// What tells an outbox's keys apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KeyScope {
    TenantAndKey,
    /// The whole outbox is one tenant's, whose name may change while events are parked.
    Key,
}

impl KeyScope {
    pub fn hash(self, tenant: Option<&str>, key: Option<&str>, id: Uuid) -> KeyHash {
        KeyHash::new(tenant.filter(|_| self == Self::TenantAndKey), key, id)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub i64);

/// A random number that only its maker knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub i64);

/// Microseconds since 1970 by the store's clock, which all relays share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub i64);

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// What any event weighs on top of its payload and headers, so that one number bounds both rows and bytes.
pub(crate) const BASE_WEIGHT: usize = 3072;

pub(crate) fn weight(event: &Event) -> usize {
    BASE_WEIGHT + event.size()
}
