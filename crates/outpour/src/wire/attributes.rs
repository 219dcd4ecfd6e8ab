//! A message's CloudEvents attributes. Each protocol puts its own prefix in front of the names.

use std::borrow::Cow;

use jiff::fmt::temporal::DateTimePrinter;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use uuid::Uuid;

use crate::Message;

pub(crate) const ATTRIBUTES: [&str; 8] =
    ["specversion", "id", "type", "source", "time", "subject", "tenant", "sequence"];
pub(crate) const SPEC_VERSION: &str = "1.0";
/// The header that counts an event's replays.
pub(crate) const REPLAY: &str = "outpour-replay";

/// In the order of [`ATTRIBUTES`].
pub(crate) fn attribute_values(message: &Message) -> [Option<Cow<'_, str>>; 8] {
    let event = message.event();
    [
        Some(SPEC_VERSION.into()),
        Some(event.id.as_hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned().into()),
        Some(event.event_type.as_str().into()),
        Some(message.source().into()),
        Some(DateTimePrinter::new().timestamp_to_string(&event.time).into()),
        // CloudEvents forbids an empty subject.
        event.key.as_deref().filter(|key| !key.is_empty()).map(Cow::from),
        event.tenant.as_deref().map(Cow::from),
        message.sequence().map(Cow::from),
    ]
}

/// Whether a header says what only Outpour may, in any protocol's spelling. An event can't set it even when Outpour doesn't.
pub(crate) fn is_outpours(name: &str) -> bool {
    let attribute = ["ce-", "ce_", "cloudEvents_", "cloudEvents:"].iter().find_map(|prefix| after(prefix, name));
    let is_known = |attribute: &str| {
        ATTRIBUTES.iter().chain(&["datacontenttype"]).any(|known| known.eq_ignore_ascii_case(attribute))
    };
    attribute.is_some_and(is_known) || after("outpour-", name).is_some() || name.eq_ignore_ascii_case("content-type")
}

/// What follows `prefix`, in any case.
pub(crate) fn after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    name.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// As CloudEvents wants it in HTTP and NATS headers.
#[cfg_attr(not(any(feature = "http", feature = "nats")), expect(dead_code))]
pub(crate) fn escaped(value: Cow<'_, str>) -> Cow<'_, str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    // Without an early exit, so that it takes many bytes at a time. Nearly every value is plain.
    let is_plain =
        value.bytes().fold(true, |plain, byte| plain & byte.is_ascii_graphic() & (byte != b'"') & (byte != b'%'));
    if is_plain { value } else { utf8_percent_encode(&value, ESCAPED).to_string().into() }
}
