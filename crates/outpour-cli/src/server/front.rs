//! What every request passes through, whatever its route: web pages are turned away, and answers get their common form.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    http::{HeaderName, HeaderValue, Method, Request, header, uri::Authority},
    response::{IntoResponse, Response},
};
use hyper::body::{Body, Incoming};
use tower_service::Service;

use super::{
    problem::{self, Problem},
    routes,
    state::Shared,
};

/// A handler may set its own in their place.
static SECURITY_HEADERS: [(HeaderName, HeaderValue); 7] = {
    const fn pair(name: &'static str, value: &'static str) -> (HeaderName, HeaderValue) {
        (HeaderName::from_static(name), HeaderValue::from_static(value))
    }
    [
        pair(
            "content-security-policy",
            "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        ),
        pair("cross-origin-opener-policy", "same-origin"),
        pair("cross-origin-resource-policy", "same-origin"),
        pair("x-content-type-options", "nosniff"),
        pair("x-frame-options", "DENY"),
        // With no-referrer, a browser would send our own pages' posts with `Origin: null`.
        pair("referrer-policy", "same-origin"),
        pair("cache-control", "no-store"),
    ]
};

#[derive(Clone)]
pub struct Front {
    state: Arc<Shared>,
    router: Router,
}

impl Front {
    pub fn new(state: Arc<Shared>) -> Self {
        Self { router: routes::router(&state), state }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let has_body = !request.body().is_end_stream();
        let mut response = match check_sender(&request, self.state.tokens().are_set()) {
            Ok(()) => problem::in_common_form(self.router.clone().call(request).await.into_response()).await,
            Err(problem) => problem.into_response(),
        };
        // The rest of a refused body is never read, so the connection can't be used again.
        if has_body && response.status().is_client_error() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response.headers_mut().reserve(SECURITY_HEADERS.len());
        for (name, value) in &SECURITY_HEADERS {
            response.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        response
    }
}

/// Refuses what another site's page makes a browser send. No page can set the headers that this reads.
fn check_sender(request: &Request<Incoming>, has_tokens: bool) -> Result<(), Problem> {
    let header = |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    let (host, site) = (header("host"), header("sec-fetch-site"));

    // A page can point its own name at this machine, and is then of the same origin. But it can't know a token.
    if !has_tokens && !host.is_none_or(is_loopback) {
        return Err(Problem::forbidden(
            "without a token, this server answers only to localhost and loopback addresses; to use another name, set `token`",
        ));
    }
    let is_followed_link = request.method() == Method::GET && header("sec-fetch-dest") == Some("document");
    if !matches!(site, None | Some("same-origin" | "none")) && !is_followed_link {
        return Err(Problem::forbidden("pages of other sites may not use this server"));
    }
    let Some(origin) = header("origin") else { return Ok(()) };
    let is_origin = |host: Option<&str>| {
        origin.split_once("://").zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
    };
    // A proxy may have replaced Host, and over plain HTTP browsers send no Sec-Fetch-Site.
    if is_origin(host) || has_tokens && (site == Some("same-origin") || is_origin(header("x-forwarded-host"))) {
        return Ok(());
    }
    Err(Problem::forbidden(
        "pages of other sites may not use this server; a proxy must pass on the browser's Host, or set X-Forwarded-Host",
    ))
}

fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}
