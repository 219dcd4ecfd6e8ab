//! Which events, or which dead letters, an operator means.

use std::ops::Range;

use jiff::Timestamp;
use uuid::Uuid;

use crate::{
    Outbox,
    engine::{Filter, Moment},
    store::Head,
};

/// Picks events. The default picks all.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct EventFilter {
    /// With this id.
    pub id: Option<Uuid>,
    /// With a type that fits this pattern, in which `*` stands for any text.
    pub event_type: Option<String>,
    /// With this key.
    pub key: Option<String>,
    /// Of this tenant.
    pub tenant: Option<String>,
    /// That were recorded at or after this time.
    pub since: Option<Timestamp>,
    /// That were recorded before this time.
    pub until: Option<Timestamp>,
}

/// Picks dead letters. The default picks all.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct DeadFilter {
    /// Of this destination.
    pub destination: Option<String>,
    /// With this event id.
    pub id: Option<Uuid>,
    /// With a type that fits this pattern, in which `*` stands for any text.
    pub event_type: Option<String>,
    /// With this key.
    pub key: Option<String>,
    /// Of this tenant.
    pub tenant: Option<String>,
    /// With this text in the reason.
    pub reason: Option<String>,
    /// In the group with this [reason](super::Reason::reason).
    pub group: Option<String>,
    /// That failed at or after this time.
    pub since: Option<Timestamp>,
    /// That failed before this time.
    pub until: Option<Timestamp>,
    /// Only so many, the newest.
    pub limit: Option<usize>,
}

fn period(since: Option<Timestamp>, until: Option<Timestamp>) -> Range<Moment> {
    since.map_or(Moment(i64::MIN), Moment::from)..until.map_or(Moment::NEVER, Moment::from)
}

impl EventFilter {
    pub(crate) fn picks(&self, head: &Head) -> bool {
        let allows = |wanted: &Option<String>, actual: &Option<String>| wanted.is_none() || wanted == actual;
        allows(&self.key, &head.key)
            && allows(&self.tenant, &head.tenant)
            && self.id.is_none_or(|id| id == head.id)
            && self.event_type.as_ref().is_none_or(|pattern| Filter::matches(pattern, &head.event_type))
            && period(self.since, self.until).contains(&head.recorded_at)
    }

    pub(super) fn seen_by(&self, outbox: &Outbox) -> Self {
        Self { tenant: outbox.visible_tenant(&self.tenant), ..self.clone() }
    }
}

impl DeadFilter {
    pub(crate) fn group_of(reason: &str) -> &str {
        reason.split(": ").next().unwrap_or_default()
    }

    pub(crate) fn period(&self) -> Range<Moment> {
        period(self.since, self.until)
    }

    /// All that is about the event, rather than its death.
    pub(crate) fn events(&self) -> EventFilter {
        let Self { id, event_type, key, tenant, .. } = self.clone();
        EventFilter { id, event_type, key, tenant, since: None, until: None }
    }

    pub(super) fn seen_by(&self, outbox: &Outbox) -> Self {
        Self { tenant: outbox.visible_tenant(&self.tenant), ..self.clone() }
    }
}

impl Outbox {
    /// A tenant's handle sees only that tenant's events. So does a source, with no need to be told.
    fn visible_tenant(&self, wanted: &Option<String>) -> Option<String> {
        self.tenant.as_deref().filter(|_| self.source().is_none()).map(String::from).or_else(|| wanted.clone())
    }
}
