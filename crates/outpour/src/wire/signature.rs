//! Standard Webhooks signatures.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, general_purpose::PAD},
};
use ring::hmac;

use crate::{Error, Result};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent));

pub(crate) struct SigningKey(hmac::Key);

impl SigningKey {
    pub fn parse(secret: &str) -> Result<Self> {
        let bytes =
            BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok().filter(|bytes| !bytes.is_empty());
        let bytes = bytes.ok_or_else(|| {
            Error::invalid(
                "a secret must be whsec_ and then base64; make one with: echo whsec_$(openssl rand -base64 32)",
            )
        })?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }
}

/// The value of `webhook-signature`.
pub(crate) fn signatures(keys: &[SigningKey], id: &str, timestamp: u64, body: &[u8]) -> String {
    let prefix = prefix(id, timestamp);
    let sign = |key: &SigningKey| {
        let mut context = hmac::Context::with_key(&key.0);
        context.update(prefix.as_bytes());
        context.update(body);
        format!("v1,{}", BASE64.encode(context.sign()))
    };
    keys.iter().map(sign).collect::<Vec<_>>().join(" ")
}

/// Whether any signature in the header is by any of the keys. The comparison takes constant time.
pub(crate) fn is_signed_by(keys: &[SigningKey], header: &str, id: &str, timestamp: u64, body: &[u8]) -> bool {
    let signed = [prefix(id, timestamp).as_bytes(), body].concat();
    // A few are enough for any rotation, and each costs a pass over the body.
    let mut tags = header.split(' ').filter_map(|signature| BASE64.decode(signature.strip_prefix("v1,")?).ok()).take(8);
    tags.any(|tag| keys.iter().any(|key| hmac::verify(&key.0, &signed, &tag).is_ok()))
}

fn prefix(id: &str, timestamp: u64) -> String {
    format!("{id}.{timestamp}.")
}
