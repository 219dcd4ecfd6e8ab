//! An event as one JSON object. What is written can be read back.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    Error, Event, Result,
    event::{MAX_HEADER_BYTES, broken, within},
};

const FIELDS: &str =
    "type, key, tenant, data, data_base64, headers, content_type, id, time, deliver_at and idempotency_key";
const A_TIME: &str = "a time with its offset, like 2024-05-01T12:00:00Z, in the years 1 to 9998";
/// Past these an event is wrong anyway, and parsing all of it would take many times its size in memory.
const MOST_MEMBERS: usize = 1000;
const MOST_HEADER_TEXT: usize = 16 * MAX_HEADER_BYTES;

#[derive(Serialize)]
struct Written<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Uuid>,
    r#type: &'a str,
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    time: Timestamp,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(flatten)]
    data: Option<Data<'a>>,
}

#[derive(Serialize)]
pub(super) enum Data<'a> {
    #[serde(rename = "data")]
    Json(Cow<'a, RawValue>),
    #[serde(rename = "data")]
    Text(&'a str),
    #[serde(rename = "data_base64")]
    Binary(String),
}

impl<'a> Data<'a> {
    pub fn of(bytes: &'a [u8], is_json: bool) -> Self {
        let data = str::from_utf8(bytes).ok().and_then(|text| match is_json {
            false => Some(Self::Text(text)),
            true => serde_json::from_str(text).ok().map(|json| Self::Json(Cow::Borrowed(json))),
        });
        data.unwrap_or_else(|| Self::Binary(BASE64_STANDARD.encode(bytes)))
    }

    fn on_one_line(self) -> Self {
        match &self {
            // In JSON a line break can only be white space.
            Self::Json(json) if json.get().contains(['\n', '\r']) => {
                RawValue::from_string(json.get().replace(['\n', '\r'], " "))
                    .map_or(self, |json| Self::Json(Cow::Owned(json)))
            }
            _ => self,
        }
    }
}

impl Serialize for Event {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = Written {
            id: self.own_id(),
            r#type: &self.event_type,
            key: self.key.as_deref(),
            tenant: self.tenant.as_deref(),
            time: self.time,
            headers: &self.headers,
            content_type: self.content_type.as_deref(),
            deliver_at: self.deliver_at,
            idempotency_key: self.idempotency_key.as_deref(),
            data: self.data.as_deref().map(|data| Data::of(data, self.is_json()).on_one_line()),
        };
        written.serialize(serializer)
    }
}

/// An object's first members in order, repeats included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() < MOST_MEMBERS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}

/// Finds an object's last member of this name, or an array's at this index, and keeps none of the others.
struct Step<'a>(&'a str);

impl<'de> Visitor<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if name == self.0 {
                found = Some(value);
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut index, mut found) = (self.0.parse::<usize>(), 0, None);
        while let Some(value) = array.next_element()? {
            if wanted == Ok(index) {
                found = Some(value);
            }
            index += 1;
        }
        Ok(found)
    }
}

/// Text, or a number as it was written. `None` for null.
fn name(field: &str, value: &RawValue) -> Result<Option<String>> {
    if value.get().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        // Exports write 101 as 101.0, which must not become another key.
        let whole = value.get().split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
        return Ok(Some(whole.map_or(value.get(), |(whole, _)| whole).into()));
    }
    parsed(field, value, "text or a number")
}

fn parsed<T: DeserializeOwned>(field: &str, value: &RawValue, expected: &str) -> Result<Option<T>> {
    serde_json::from_str(value.get()).map_err(|_| broken(field, format!("must be {expected}")))
}

impl Event {
    /// One line of JSON. JSON data is inline, with its line breaks as spaces; other text is a string; and anything else
    /// goes in `data_base64`.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Reads an object with the fields that [`Event::to_json`] writes, of which only `type` is required, and checks the limits.
    ///
    /// JSON data is kept exactly as it is written.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_json_with_key(json, None)
    }

    /// [`Event::from_json`], for an event whose idempotency key may have come beside it, as in a request's header.
    #[doc(hidden)]
    pub fn from_json_with_key(json: &str, idempotency_key: Option<&str>) -> Result<Self> {
        let Members(members) =
            serde_json::from_str(json).map_err(|_| Error::invalid("an event must be a JSON object"))?;
        if !members.iter().any(|(field, _)| field == "type") {
            return Err(broken("type", "is missing"));
        }
        let (mut event, mut id, mut data) = (Self::new(""), None, None);
        for (nth, (field, value)) in members.iter().enumerate() {
            let stem = field.trim_end_matches("_base64");
            if members[..nth].iter().any(|(earlier, _)| earlier.trim_end_matches("_base64") == stem) {
                return Err(broken(stem, "is given twice"));
            }
            match field.as_str() {
                "type" => event.event_type = parsed(field, value, "text")?.unwrap_or_default(),
                "key" => event.key = name(field, value)?,
                "tenant" => event.tenant = name(field, value)?,
                "content_type" => event.content_type = parsed(field, value, "text")?,
                "headers" if value.get().len() > MOST_HEADER_TEXT => {
                    within(field, value.get().len(), MAX_HEADER_BYTES)?
                }
                "headers" => event.headers = parsed(field, value, "an object with text values")?.unwrap_or_default(),
                "id" => id = parsed(field, value, "a UUID")?,
                "time" => event.time = parsed(field, value, A_TIME)?.unwrap_or(event.time),
                "deliver_at" => event.deliver_at = parsed(field, value, A_TIME)?,
                "idempotency_key" => event.idempotency_key = name(field, value)?,
                "data" => data = Some(*value),
                "data_base64" => {
                    let bytes = parsed::<String>(field, value, "base64 text")?.map(|text| BASE64_STANDARD.decode(text));
                    event.data = bytes.transpose().map_err(|_| broken(field, "must be base64 text"))?.map(Bytes::from);
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "unknown field {:?}; an event has {FIELDS}",
                        field.chars().take(80).collect::<String>()
                    )));
                }
            }
        }
        if let Some(beside) = idempotency_key
            && event.idempotency_key.get_or_insert_with(|| beside.into()) != beside
        {
            return Err(broken("idempotency_key", "differs from the one that came with the request; give only one"));
        }
        if id.is_some() && event.idempotency_key.is_some() {
            return Err(broken("id", "can't be given with \"idempotency_key\", which decides it; leave one out"));
        }
        event.id = id.unwrap_or(event.id);
        match data {
            Some(json) if event.is_json() => event.data = Some(Bytes::copy_from_slice(json.get().as_bytes())),
            Some(text) => {
                event.data = parsed::<String>("data", text, "a string, since content_type isn't JSON")?.map(Bytes::from)
            }
            None => {}
        }
        event.validate().map(|()| event)
    }

    /// Reads the text or number at a dotted path in a JSON payload, such as `ticket.id`, to use as a type or key.
    /// Null gives `None`, and a missing field is an error.
    #[doc(hidden)]
    pub fn field_of(payload: &str, path: &str) -> Result<Option<String>> {
        let mut value = None;
        for step in path.split('.') {
            let found =
                serde_json::Deserializer::from_str(value.map_or(payload, RawValue::get)).deserialize_any(Step(step));
            value = Some(found.ok().flatten().ok_or_else(|| broken(path, "is missing"))?);
        }
        value.map_or(Ok(None), |value| name(path, value))
    }
}
