//! Tokens, and what each may do.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::Response,
};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::{problem::Problem, state::Shared};

/// Only its hash, so that it can't be shown, and comparing reveals not even its length.
#[derive(Clone, Copy)]
pub struct Token(Digest);

impl Token {
    /// `None` if it couldn't be sent in a header.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Self(digest(&SHA256, text.as_bytes())))
    }

    fn presented_in(headers: &HeaderMap) -> Option<Self> {
        let (scheme, text) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        Self::new(text.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().ct_eq(other.0.as_ref()).into()
    }
}

/// With neither, the server is on loopback and open to all there.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub admin: Option<Token>,
    pub publish: Option<Token>,
}

/// What a route needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Publish,
    Admin,
}

impl Tokens {
    pub fn are_set(&self) -> bool {
        self.admin.is_some() || self.publish.is_some()
    }

    fn check(&self, headers: &HeaderMap, needed: Right) -> Result<(), Problem> {
        if !self.are_set() {
            return Ok(());
        }
        let unauthorized = |detail| Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
        match Token::presented_in(headers) {
            None => unauthorized("this needs a token; send it as `Authorization: Bearer TOKEN`"),
            token if token == self.admin => Ok(()),
            token if token != self.publish => unauthorized("this is not a token of this server"),
            _ if needed == Right::Publish => Ok(()),
            _ => Err(Problem::forbidden("`publish_token` can only publish; this needs the config's `token`")),
        }
    }
}

pub async fn require(
    State((state, needed)): State<(Arc<Shared>, Right)>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    state.tokens().check(request.headers(), needed)?;
    Ok(next.run(request).await)
}
