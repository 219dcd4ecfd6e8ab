//! Packs messages into CloudEvents batches of bounded size.

use crate::{Message, wire::envelope};

/// What common proxies accept by default. A larger event travels alone.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Batch<'a> {
    pub messages: &'a [Message],
    /// A JSON array.
    pub body: Vec<u8>,
}

/// Keeps their order.
pub(super) fn pack(messages: &[Message]) -> serde_json::Result<Vec<Batch<'_>>> {
    let mut batches: Vec<Batch<'_>> = Vec::new();
    for (nth, message) in messages.iter().enumerate() {
        let member = envelope::write(message)?;
        match batches.last_mut().filter(|batch| batch.body.len() + member.len() < MAX_BYTES) {
            Some(batch) => {
                batch.messages = &messages[nth - batch.messages.len()..=nth];
                batch.body.pop();
                batch.body.push(b',');
                batch.body.extend(member);
                batch.body.push(b']');
            }
            None => batches.push(Batch { messages: &messages[nth..=nth], body: [b"[", &member[..], b"]"].concat() }),
        }
    }
    Ok(batches)
}
