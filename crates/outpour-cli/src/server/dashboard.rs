//! The dashboard's files, which are built into the binary. They hold no data, so they need no token.

use axum::{http::header, routing::get};

use super::routes::Routes;

/// With trusted types and no policy for them, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($media_type:literal: $($name:literal)*) => {
        [$((concat!("/assets/", $name), $media_type, include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

pub fn routes() -> Routes {
    let page = [("/", "text/html; charset=utf-8", include_str!("../../dashboard/index.html"))];
    let scripts = assets!("text/javascript; charset=utf-8":
        "actions.js" "api.js" "chart.js" "dead-letters.js" "dialog.js" "dom.js" "event.js" "events.js" "format.js"
        "live.js" "main.js" "overview.js" "parts.js" "search.js");
    let styles = assets!("text/css; charset=utf-8": "base.css" "views.css");
    let files = page.into_iter().chain(scripts).chain(styles).chain(assets!("image/svg+xml": "icon.svg"));
    files.fold(Routes::default(), |routes, (path, media_type, text)| {
        let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)];
        routes.route(path, get(async move || (headers, text)))
    })
}
