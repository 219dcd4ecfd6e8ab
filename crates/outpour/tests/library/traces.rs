//! Events join the trace of the span that they are recorded in.

use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::SdkTracerProvider;
use outpour::testing::until_idle;
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::*;

fn traceparent(span: &Span) -> Option<String> {
    let ids = span.context().span().span_context().clone();
    Some(format!("00-{}-{}-01", ids.trace_id(), ids.span_id()))
}

#[tokio::test]
async fn every_way_in_takes_the_current_span_unless_the_event_has_a_trace() {
    // For the subscriber that it leaves in place for other threads.
    let _logs = logs::Logs::catch();
    let layer = tracing_opentelemetry::layer().with_tracer(SdkTracerProvider::builder().build().tracer("test"));
    let _tracing = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let (place, sink) = (Place::postgres().await, Recorder::new());
    let (outbox, Place::Postgres(postgres)) = (place.outbox().await, &place) else { unreachable!() };
    let (request, step) = (info_span!("request"), info_span!("step"));

    let in_request = async {
        let mut client = postgres.connect().await;
        let tx = client.transaction().await.unwrap();
        outbox.emit(&tx, numbered(0)).await.unwrap();
        tx.commit().await.unwrap();
        assert!(outbox.publish(numbered(1)).await.unwrap().is_recorded());
        let mut later = outbox.deferred();
        step.in_scope(|| later.add(numbered(2)));
        later.add(numbered(3).header("traceparent", "own"));
        later.publish().await.unwrap();
        outbox.publisher().publish(numbered(4)).unwrap();
    };
    in_request.instrument(request.clone()).await;
    outbox.publisher().publish(numbered(5)).unwrap();

    let _relay = relay(&outbox, &sink).await;
    until_idle(&outbox).await.unwrap();
    let traces = Vec::from_iter(sink.delivered().iter().map(|event| event.headers.get("traceparent").cloned()));
    let ours = || traceparent(&request);
    assert_eq!(traces, [ours(), ours(), traceparent(&step), Some("own".into()), ours(), None]);
}
