//! Every route, grouped by the right that it needs, and the OpenAPI description that is made from them.

use std::sync::{Arc, OnceLock};

use axum::{
    Json, Router,
    http::{Method, StatusCode},
    middleware::{from_fn_with_state, map_response},
};
use utoipa::openapi::{
    Info, OpenApi,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    access::{self, Right},
    admin, dashboard, events, metrics, probes,
    problem::Problem,
    state::Shared,
};

pub type Routes = OpenApiRouter<Arc<Shared>>;

pub fn router(state: &Arc<Shared>) -> Router {
    let for_anyone = dashboard::routes().routes(routes!(probes::healthz)).routes(routes!(probes::readyz));
    let for_publishers =
        Routes::default().routes(routes!(events::publish)).route_layer(map_response(metrics::count_overload));
    let for_admins = admin::routes(state).routes(routes!(metrics::scrape)).routes(routes!(openapi));

    let needing =
        |right, routes: Routes| routes.route_layer(from_fn_with_state((state.clone(), right), access::require));
    let all = for_anyone.merge(needing(Right::Publish, for_publishers)).merge(needing(Right::Admin, for_admins));
    let (router, description) = all.split_for_parts();
    DESCRIPTION.get_or_init(|| completed(description));
    router.fallback(no_route).method_not_allowed_fallback(wrong_method).with_state(state.clone())
}

/// Set once the routes are known, of which its own is one.
static DESCRIPTION: OnceLock<OpenApi> = OnceLock::new();

fn completed(mut description: OpenApi) -> OpenApi {
    description.info = Info::new("Outpour", env!("CARGO_PKG_VERSION"));
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    description
}

/// Describe this API.
#[utoipa::path(
    get, path = "/openapi.json", tag = "server",
    responses((status = 200, description = "An OpenAPI document", body = Object)),
)]
async fn openapi() -> Json<Option<&'static OpenApi>> {
    Json(DESCRIPTION.get())
}

async fn no_route() -> Problem {
    Problem::not_found("there is no such route; /openapi.json lists them")
}

async fn wrong_method(method: Method) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("this route doesn't take {method}; see the Allow header"))
}
