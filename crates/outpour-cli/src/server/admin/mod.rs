//! The routes that do what the operator's commands do. Each reads its parameters, calls the `Console`, and answers.

mod dead_letters;
mod destinations;
mod events;
mod parameters;

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use utoipa::{
    Modify,
    openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder},
};
use utoipa_axum::routes;

use super::{
    problem::{MEDIA_TYPE, Problem},
    routes::Routes,
    state::Shared,
};

pub fn routes(state: &Arc<Shared>) -> Routes {
    let mut routes = Routes::default()
        .routes(routes!(destinations::list))
        .routes(routes!(destinations::show, destinations::forget))
        .routes(routes!(destinations::pause))
        .routes(routes!(destinations::resume))
        .routes(routes!(destinations::rename))
        .routes(routes!(destinations::retry))
        .routes(routes!(destinations::skip))
        .routes(routes!(destinations::replay))
        .routes(routes!(dead_letters::list))
        .routes(routes!(dead_letters::reasons))
        .routes(routes!(dead_letters::show))
        .routes(routes!(dead_letters::replay))
        .routes(routes!(dead_letters::purge))
        .routes(routes!(events::search))
        .routes(routes!(events::retrying))
        .routes(routes!(events::show));
    Refusals.modify(routes.get_openapi_mut());
    routes.route_layer(from_fn_with_state(state.clone(), see_changes_through))
}

/// A change runs in a task of its own, so that a client that hangs up doesn't leave it half done.
async fn see_changes_through(
    State(state): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // A filter or a `dry_run` in there would go unheeded.
    if !request.body().is_end_stream() {
        return Err(Problem::invalid("this route takes no body; put its parameters in the query string"));
    }
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let change = state.tasks.clone().spawn(async move {
        let (method, target) = (request.method().clone(), request.uri().clone());
        let response = next.run(request).await;
        state.status.expire();
        // Not a refused one, whose unknown parameter may be a token.
        if response.status().is_success() {
            tracing::info!("an operator did {method} {target}");
        }
        response
    });
    Ok(change.await?)
}

/// Describes the answers that all these routes have in common.
struct Refusals;

impl Modify for Refusals {
    fn modify(&self, description: &mut OpenApi) {
        let refusals = [
            ("400", "A parameter is unknown, wrong or missing"),
            ("404", "There is no such source, destination or event"),
            ("503", "The database is away"),
            ("default", "Refused"),
        ];
        let paths = description.paths.paths.values_mut();
        for operation in paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.delete]).flatten() {
            for (status, meaning) in refusals {
                let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
                let response = ResponseBuilder::new().description(meaning).content(MEDIA_TYPE, problem);
                operation.responses.responses.insert(status.into(), response.build().into());
            }
        }
    }
}
