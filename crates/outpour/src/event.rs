//! What an application records, and the limits that it must keep.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use uuid::Uuid;

use crate::{Error, Result};

pub(crate) const JSON: &str = "application/json";
const MAX_NAME_BYTES: usize = 255;
const MAX_KEY_BYTES: usize = 1024;
pub(crate) const MAX_HEADER_BYTES: usize = 16 << 10;
const MAX_NESTING: usize = 1000;
const YEARS_1_TO_9998: Range<Timestamp> =
    Timestamp::constant(-62_135_596_800, 0)..Timestamp::constant(253_370_764_800, 0);

/// Something that happened, as you record it.
///
/// ```
/// let event = outpour::Event::new("ticket.created").key("101").json(&[1, 2, 3])?;
/// assert_eq!(event.data.as_deref(), Some(&b"[1,2,3]"[..]));
/// # Ok::<(), outpour::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The same on every attempt and replay. A UUIDv7 unless you set it. With an idempotency key the outbox chooses it.
    pub id: Uuid,
    /// When it happened. Stores keep microseconds.
    pub time: Timestamp,
    /// What happened, such as `ticket.created`.
    pub event_type: String,
    /// Events with the same tenant and key arrive in order.
    pub key: Option<String>,
    /// Who it belongs to.
    pub tenant: Option<String>,
    /// Passed on to destinations, but never in place of a header that Outpour sets.
    pub headers: BTreeMap<String, String>,
    /// The media type of `data`; `None` means `application/json`.
    pub content_type: Option<String>,
    /// The payload, delivered byte for byte.
    pub data: Option<Bytes>,
    /// See [`Event::deliver_at`]. Destinations aren't told it.
    pub deliver_at: Option<Timestamp>,
    /// See [`Event::idempotency_key`]. Destinations aren't told it.
    pub idempotency_key: Option<String>,
}

impl Event {
    /// The most bytes of `data` that an event may have.
    pub const MAX_DATA_BYTES: usize = 16 << 20;

    /// An event of this type that happened now, with a new id and no data.
    pub fn new(event_type: impl Into<String>) -> Self {
        Self {
            id: Uuid::now_v7(),
            time: to_microseconds(Timestamp::now()),
            event_type: event_type.into(),
            key: None,
            tenant: None,
            headers: BTreeMap::new(),
            content_type: None,
            data: None,
            deliver_at: None,
            idempotency_key: None,
        }
    }

    /// Sets the key that orders this event.
    #[must_use]
    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Sets the tenant, which scopes the key.
    #[must_use]
    pub fn tenant(self, tenant: impl ToString) -> Self {
        Self { tenant: Some(tenant.to_string()), ..self }
    }

    /// Sets when it happened, to the microsecond.
    #[must_use]
    pub fn time(self, time: Timestamp) -> Self {
        Self { time: to_microseconds(time), ..self }
    }

    /// Holds the event back until this time, by the database's clock. It then counts as emitted, and until then it can be
    /// [cancelled](crate::Outbox::cancel). A time in the past holds nothing back.
    #[must_use]
    pub fn deliver_at(self, time: Timestamp) -> Self {
        Self { deliver_at: Some(to_microseconds(time)), ..self }
    }

    /// Makes recording safe to repeat: within the retention period, another event with this key and tenant records nothing.
    ///
    /// The outbox then chooses the id, so use the one that recording returns. For a repeat that is the first event's.
    #[must_use]
    pub fn idempotency_key(self, key: impl ToString) -> Self {
        Self { idempotency_key: Some(key.to_string()), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the payload's media type.
    #[must_use]
    pub fn content_type(self, content_type: impl Into<String>) -> Self {
        Self { content_type: Some(content_type.into()), ..self }
    }

    /// Sets the payload to these bytes.
    #[must_use]
    pub fn data(self, data: impl Into<Bytes>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// Sets the payload to this value as JSON.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let data = serde_json::to_vec(value).map_err(|error| broken("data", format!("can't be JSON: {error}")))?;
        Ok(self.data(data))
    }

    /// Reads the payload as JSON. No payload reads as `null`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.data.as_deref().unwrap_or(b"null"))
            .map_err(|error| broken("data", format!("is not as expected: {error}")))
    }

    /// The payload's media type, with the default filled in.
    pub fn media_type(&self) -> &str {
        self.content_type.as_deref().unwrap_or(JSON)
    }

    /// Checks every limit, as recording does. The error names the field.
    pub fn validate(&self) -> Result<()> {
        // Each database's insert trigger states the same limits, for producers that use SQL.
        label("type", &self.event_type)?;
        self.content_type.as_deref().map_or(Ok(()), |text| label("content_type", text))?;
        self.key.as_deref().map_or(Ok(()), |text| text_within("key", text, MAX_KEY_BYTES))?;
        self.tenant.as_deref().map_or(Ok(()), |text| text_within("tenant", text, MAX_NAME_BYTES))?;
        self.idempotency_key.as_deref().map_or(Ok(()), |text| label("idempotency_key", text))?;
        in_range("time", self.time)?;
        self.deliver_at.map_or(Ok(()), |time| in_range("deliver_at", time))?;
        self.validate_headers()?;
        self.validate_data()
    }

    pub(crate) fn validate_headers(&self) -> Result<()> {
        within("headers", self.headers_json().map_or(0, |json| json.len()), MAX_HEADER_BYTES)?;
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        for (name, value) in &self.headers {
            if name.is_empty() || !name.bytes().all(is_token) {
                return Err(broken("headers", format!("has {name:?}, which is not a valid header name")));
            }
            if has_control(value) {
                return Err(broken("headers", format!("has a control character in the value of {name:?}")));
            }
        }
        Ok(())
    }

    fn validate_data(&self) -> Result<()> {
        let Some(data) = &self.data else { return Ok(()) };
        within("data", data.len(), Self::MAX_DATA_BYTES)?;
        if !self.is_json() {
            return Ok(());
        }
        let not_json = |cause: &dyn std::fmt::Display| {
            broken("data", format!("is not valid JSON ({cause}); set content_type if it is something else"))
        };
        let text = str::from_utf8(data).map_err(|error| not_json(&error))?;
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| not_json(&error))?;
        if nests_too_deeply(data) {
            return Err(broken("data", format!("is nested more than {MAX_NESTING} levels deep")));
        }
        Ok(())
    }

    pub(crate) fn is_json(&self) -> bool {
        self.content_type.as_deref().is_none_or(|content_type| {
            let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
            essence.ends_with("/json") || essence.ends_with("+json")
        })
    }

    /// Whether it goes to the log whatever the time, and whatever was recorded before.
    pub(crate) fn is_unconditional(&self) -> bool {
        self.deliver_at.is_none() && self.idempotency_key.is_none()
    }

    /// The id, unless that is for the outbox to choose.
    pub(crate) fn own_id(&self) -> Option<Uuid> {
        self.idempotency_key.is_none().then_some(self.id)
    }

    /// The bytes of the parts that can be large.
    pub(crate) fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        headers + self.data.as_ref().map_or(0, Bytes::len)
    }

    /// The payload, if a text column can hold it.
    #[cfg(feature = "sql")]
    pub(crate) fn data_as_text(&self) -> Option<&str> {
        str::from_utf8(self.data.as_ref()?).ok().filter(|text| !text.contains('\0'))
    }

    pub(crate) fn headers_json(&self) -> Option<String> {
        (!self.headers.is_empty()).then(|| serde_json::json!(self.headers).to_string())
    }
}

/// As stores keep it, so that an event reads back equal.
fn to_microseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}

pub(crate) fn broken(field: &str, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("\"{field}\" {problem}"))
}

pub(crate) fn within(field: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(broken(field, format!("is {bytes} bytes; the limit is {limit}")));
    }
    Ok(())
}

fn in_range(field: &str, time: Timestamp) -> Result<()> {
    if YEARS_1_TO_9998.contains(&time) { Ok(()) } else { Err(broken(field, "must be in the years 1 to 9998")) }
}

fn text_within(field: &str, text: &str, limit: usize) -> Result<()> {
    if text.contains('\0') {
        return Err(broken(field, "has a NUL character"));
    }
    within(field, text.len(), limit)
}

pub(crate) fn label(field: &str, text: &str) -> Result<()> {
    if text.is_empty() || has_control(text) {
        return Err(broken(field, "must not be empty or have control characters"));
    }
    within(field, text.len(), MAX_NAME_BYTES)
}

fn has_control(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_control())
}

fn nests_too_deeply(json: &[u8]) -> bool {
    // Counting is far quicker than the walk below, and clears nearly every payload.
    if json.len() <= MAX_NESTING || json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() <= MAX_NESTING {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        depth > MAX_NESTING
    })
}
