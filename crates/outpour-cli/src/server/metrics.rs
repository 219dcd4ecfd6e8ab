//! `GET /metrics`: what this process has counted, and what the database says now.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use outpour::{
    ErrorKind,
    admin::{self, Console, DestinationStatus, Status},
};
use tokio::time::{sleep, timeout};

use super::state::Shared;
use crate::Failure;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const DROPPED: &str = "outpour_dropped_total";
const LATENCY_BUCKETS: &[f64] =
    &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 3600.0];
/// Each latency takes memory until the upkeep, or a scrape, puts it in its bucket.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
const STATES: [(admin::State, &str); 4] = [
    (admin::State::Running, "running"),
    (admin::State::Down, "down"),
    (admin::State::Paused, "paused"),
    (admin::State::Stopped, "stopped"),
];

pub struct Metrics {
    counted: PrometheusHandle,
    /// The recorder can't drop a series, so those of these destinations are left out of a scrape.
    forgotten: Mutex<BTreeSet<String>>,
}

impl Metrics {
    /// A relay that has started earlier goes uncounted.
    pub fn install() -> Result<Self, Failure> {
        let counted = (PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS))
            .and_then(PrometheusBuilder::install_recorder)
            .map_err(|error| Failure::failed(format!("can't set up the metrics: {error}")))?;
        describe_counter!("outpour_delivered_total", "Events that this relay has delivered.");
        describe_counter!("outpour_failed_total", "Attempts of this relay that failed.");
        describe_counter!("outpour_retried_total", "Retries that this relay has made.");
        describe_counter!("outpour_dead_total", "Events that became dead letters in this relay.");
        describe_histogram!("outpour_latency_seconds", "From an event's time to its delivery, without replays.");
        describe_counter!(DROPPED, "Publish requests refused for overload, and events that a publisher lost.");
        counter!(DROPPED, "reason" => "overload").increment(0);
        let upkept = counted.clone();
        tokio::spawn(async move {
            loop {
                sleep(UPKEEP_EVERY).await;
                upkept.run_upkeep();
            }
        });
        Ok(Self { counted, forgotten: Mutex::default() })
    }

    /// Which of the destinations in `text` have been forgotten. Only a whole status can tell of new ones.
    async fn forgotten(&self, text: &str, status: Option<&Status>, console: &Console) -> BTreeSet<String> {
        let remembered = || self.forgotten.lock().unwrap_or_else(PoisonError::into_inner);
        let mut forgotten = remembered().clone();
        let Some(status) = status else { return forgotten };
        let is_listed = |name: &str| status.destinations.iter().any(|it| it.name == name);
        forgotten.retain(|name| !is_listed(name));
        let is_missing = |name: &&str| status.unreachable.is_empty() && !is_listed(name);
        let unlisted: BTreeSet<_> = text.lines().filter_map(destination_in).filter(is_missing).collect();
        let asking = async {
            for name in unlisted {
                // A relay goes on counting a renamed destination under its old name, which the console still knows.
                if !forgotten.contains(name)
                    && console.current_name(name).await.is_err_and(|error| error.kind() == ErrorKind::Invalid)
                {
                    forgotten.insert(name.into());
                }
            }
        };
        let _ = timeout(Duration::from_secs(1), asking).await;
        remembered().clone_from(&forgotten);
        forgotten
    }
}

/// A destination's name has nothing in it that is escaped.
fn destination_in(line: &str) -> Option<&str> {
    line.split_once("destination=\"")?.1.split('"').next()
}

pub async fn count_overload(response: Response) -> Response {
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        counter!(DROPPED, "reason" => "overload").increment(1);
    }
    response
}

/// Give the metrics, for Prometheus.
///
/// It answers even if the database doesn't.
#[utoipa::path(
    get, path = "/metrics", tag = "server",
    responses((status = 200, description = "Prometheus text", body = str)),
)]
pub async fn scrape(State(state): State<Arc<Shared>>) -> impl IntoResponse {
    let status = state.status.of(&state.outboxes).await.ok();
    let lost = state.outboxes.all().iter().map(|outbox| outbox.stats().dropped).sum();
    counter!(DROPPED, "reason" => "publisher").absolute(lost);

    let counted = state.metrics.counted.render();
    let forgotten = state.metrics.forgotten(&counted, status.as_ref(), &state.console()).await;
    let is_kept = |line: &&str| destination_in(line).is_none_or(|name| !forgotten.contains(name));
    let counted: String = counted.split_inclusive('\n').filter(is_kept).collect();

    // A new recorder each time, so that no gauge outlives its destination, or the database's last answer.
    let stored = PrometheusBuilder::new().build_recorder();
    with_local_recorder(&stored, || record_status(status.as_ref()));
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], counted + &stored.handle().render())
}

fn set(name: &'static str, help: &'static str, labels: &[(&'static str, String)], value: f64) {
    describe_gauge!(name, help);
    gauge!(name, labels).set(value);
}

fn record_status(status: Option<&Status>) {
    set("outpour_database_up", "Whether the database answered this scrape.", &[], status.is_some().into());
    let Some(status) = status else { return };
    set("outpour_unreachable_sources", "Sources that didn't answer.", &[], status.unreachable.len() as f64);
    let broken = status.broken_captures.len() as f64;
    set("outpour_capture_problems", "Ways in which captured or adopted tables' changes are being missed.", &[], broken);
    // A sum that lacks a source would look like a reset.
    if status.unreachable.is_empty() {
        describe_counter!("outpour_recorded_total", "About how many events have ever been recorded, by anyone.");
        counter!("outpour_recorded_total").absolute(status.recorded);
    }
    status.destinations.iter().for_each(record_destination);
}

fn record_destination(it: &DestinationStatus) {
    let destination = ("destination", it.name.clone());
    for (name, help, value) in [
        ("outpour_backlog", "Events yet to be delivered, those being retried included.", it.pending as f64),
        ("outpour_retrying", "Events that have failed and will be tried again.", it.retrying as f64),
        ("outpour_dead_letters", "Dead letters that wait to be replayed or purged.", it.dead as f64),
        (
            "outpour_oldest_pending_seconds",
            "The age of the oldest pending event, or 0.",
            it.oldest_pending_seconds.unwrap_or_default(),
        ),
    ] {
        set(name, help, std::slice::from_ref(&destination), value);
    }
    for (state, name) in STATES {
        let labels = [destination.clone(), ("state", name.into())];
        set("outpour_state", "1 for the state that the destination is in.", &labels, (it.state == state).into());
    }
}
