//! Query parameters, in groups that routes combine. One that a route doesn't describe is refused.

use std::num::NonZero;

use axum::{
    extract::{FromRequestParts, Query},
    http::{Uri, request::Parts},
};
use jiff::Timestamp;
use outpour::{
    ErrorKind,
    admin::{Console, EventFilter},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error};
use utoipa::{IntoParams, openapi::path::ParameterIn};
use uuid::Uuid;

use crate::server::{problem::Problem, state::Shared};

const MOST_LISTED: usize = 1000;

/// A tuple of groups. serde can't refuse unknown fields of flattened structs, so the names come from their descriptions.
pub struct Parameters<T>(pub T);

macro_rules! read_groups {
    ($($group:ident)*) => {
        impl<S: Sync, $($group: IntoParams + DeserializeOwned),*> FromRequestParts<S> for Parameters<($($group,)*)> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
                check_names(&parts.uri, &[$(names::<$group>()),*].concat())?;
                Ok(Self(($(read::<$group>(&parts.uri)?,)*)))
            }
        }
    };
}
read_groups!(A);
read_groups!(A B);
read_groups!(A B C);
read_groups!(A B C D);
read_groups!(A B C D E);

fn names<T: IntoParams>() -> Vec<String> {
    T::into_params(|| Some(ParameterIn::Query)).into_iter().map(|parameter| parameter.name).collect()
}

fn read<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    Query::try_from_uri(uri).map(|Query(group)| group).map_err(|refusal| Problem::invalid(refusal.body_text()))
}

fn check_names(uri: &Uri, known: &[String]) -> Result<(), Problem> {
    for (name, value) in read::<Vec<(String, String)>>(uri)? {
        if !known.contains(&name) {
            return Err(Problem::invalid(format!("unknown parameter `{name}`; this route takes {}", known.join(", "))));
        }
        // `reason=$UNSET` would pass for a filter, and match everything. An empty key matches only itself.
        if value.is_empty() && name != "key" {
            return Err(Problem::invalid(format!("`{name}` is empty; give it a value, or leave it out")));
        }
    }
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// Only this one of the config's sources.
    pub source: Option<String>,
}

impl Scope {
    /// A source or a destination that doesn't exist is a 404. Sources that are away are left out; the status lists them.
    pub async fn console(&self, state: &Shared, destination: Option<&str>) -> Result<Console, Problem> {
        let missing = |error: outpour::Error| match error.kind() {
            ErrorKind::Invalid => Problem::not_found(error),
            _ => error.into(),
        };
        let console = state.console().only(self.source.as_deref()).map_err(missing)?.reachable().await;
        if let Some(name) = destination {
            console.current_name(name).await.map_err(missing)?;
        }
        Ok(console)
    }

    /// For a change that is of no use unless every source has it.
    pub async fn whole_console(&self, state: &Shared, destination: &str) -> Result<Console, Problem> {
        let console = self.console(state, Some(destination)).await?;
        match console.left_out().first() {
            Some(away) => Err(Problem::unavailable(format_args!(
                "source {:?} is away; name another with `source`: {}",
                away.source, away.error
            ))),
            None => Ok(console),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct At {
    /// Only at this destination.
    pub destination: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Events {
    /// With this id.
    id: Option<Uuid>,
    /// Of this type; `*` stands for any text.
    #[serde(rename = "type")]
    event_type: Option<String>,
    /// With this key.
    key: Option<String>,
    /// Of this tenant.
    tenant: Option<String>,
    /// Recorded since then, or for dead letters, failed: `2024-05-01T12:00:00Z`, or `2h` for two hours ago.
    #[serde(default, deserialize_with = "time")]
    #[param(value_type = Option<String>)]
    since: Option<Timestamp>,
    /// The same, before then.
    #[serde(default, deserialize_with = "time")]
    #[param(value_type = Option<String>)]
    until: Option<Timestamp>,
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    crate::values::time(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

impl Events {
    pub fn filter(self) -> EventFilter {
        let mut filter = EventFilter::default();
        (filter.event_type, filter.key, filter.tenant) = (self.event_type, self.key, self.tenant);
        (filter.id, filter.since, filter.until) = (self.id, self.since, self.until);
        filter
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Limit {
    /// The most to list; by default 100.
    #[param(value_type = Option<usize>, minimum = 1, maximum = 1000)]
    limit: Option<NonZero<usize>>,
}

impl Limit {
    pub fn get(&self) -> Result<usize, Problem> {
        match self.limit.map_or(100, NonZero::get) {
            limit @ ..=MOST_LISTED => Ok(limit),
            _ => Err(Problem::invalid(format!("`limit` may be at most {MOST_LISTED}"))),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// The `next` of the previous answer.
    pub from: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Consent {
    /// Says that everything is meant. A change needs this or a filter.
    #[serde(default)]
    pub all: bool,
    /// Only count.
    #[serde(default)]
    pub dry_run: bool,
}

impl Consent {
    pub fn check(&self, has_filter: bool) -> Result<(), Problem> {
        if has_filter || self.all {
            return Ok(());
        }
        Err(Problem::invalid("say which are meant: a filter such as `id` or `key`, or `all=true`. Nothing was changed"))
    }
}
