//! CloudEvents' structured mode: a message as one JSON object, with its attributes, headers and data.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use jiff::Timestamp;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    attributes::{ATTRIBUTES, attribute_values},
    json::Data,
    trace::{TRACEPARENT, TRACESTATE},
};
use crate::{Event, Message, consume::Received, event::JSON};

pub(crate) const ONE: &str = "application/cloudevents+json";
pub(crate) const BATCH: &str = "application/cloudevents-batch+json";

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    attributes: BTreeMap<&'static str, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outpourreplay: Option<u32>,
    #[serde(flatten)]
    data: Option<Data<'a>>,
}

pub(crate) fn write(message: &Message) -> serde_json::Result<Vec<u8>> {
    let event = message.event();
    let more = [
        ("datacontenttype", Some(event.media_type().into())),
        (TRACEPARENT, event.header_named(TRACEPARENT).map(Cow::from)),
        (TRACESTATE, event.header_named(TRACESTATE).map(Cow::from)),
        // As text, since an attribute can't be an object, nor have a name like a header's.
        ("outpourheaders", event.headers_json().map(Cow::from)),
    ];
    let attributes = ATTRIBUTES.into_iter().zip(attribute_values(message)).chain(more);
    serde_json::to_vec(&Written {
        attributes: attributes.filter_map(|(name, value)| Some((name, value?))).collect(),
        outpourreplay: Some(message.replay()).filter(|&count| count > 0),
        data: event.data.as_deref().map(|data| Data::of(data, event.is_json())),
    })
}

/// From each event's id and replay number, in any order. Receivers drop a repeated id, so only a true repeat may have one.
pub(crate) fn batch_id(members: impl Iterator<Item = (Uuid, u32)>) -> String {
    let mut members: Vec<_> = members.collect();
    members.sort_unstable();
    let mut hash = Context::new(&SHA256);
    for (id, replay) in members {
        hash.update(id.as_bytes());
        hash.update(&replay.to_be_bytes());
    }
    let start = hash.finish().as_ref().iter().take(16).fold(0, |start, &byte| start << 8 | u128::from(byte));
    format!("batch_{start:032x}")
}

/// What [`write`] wrote.
#[derive(Deserialize)]
pub(crate) struct Envelope<'a> {
    id: Uuid,
    r#type: String,
    time: Timestamp,
    source: Option<String>,
    subject: Option<String>,
    tenant: Option<String>,
    sequence: Option<String>,
    datacontenttype: Option<String>,
    outpourheaders: Option<String>,
    #[serde(default)]
    outpourreplay: u32,
    #[serde(borrow, default, deserialize_with = "even_null")]
    data: Option<&'a RawValue>,
    data_base64: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Envelope<'_> {
    pub fn open(self) -> serde_json::Result<Received> {
        let mut event = Event {
            id: self.id,
            time: self.time,
            event_type: self.r#type,
            key: self.subject,
            tenant: self.tenant,
            headers: self.outpourheaders.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default(),
            content_type: self.datacontenttype.filter(|content_type| content_type != JSON),
            data: None,
            deliver_at: None,
            idempotency_key: None,
        };
        event.data = match (self.data, self.data_base64) {
            (Some(json), _) if event.is_json() => Some(Bytes::copy_from_slice(json.get().as_bytes())),
            (Some(text), _) => Some(serde_json::from_str::<String>(text.get())?.into()),
            (None, Some(base64)) => Some(BASE64_STANDARD.decode(base64).map_err(serde::de::Error::custom)?.into()),
            (None, None) => None,
        };
        let (source, sequence, replay) = (self.source, self.sequence, self.outpourreplay);
        Ok(Received { event, source, sequence, replay, is_wholly_signed: true })
    }
}
