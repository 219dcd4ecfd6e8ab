//! W3C Trace Context, which travels in an event's headers.

use crate::Event;

pub(super) const TRACEPARENT: &str = "traceparent";
pub(super) const TRACESTATE: &str = "tracestate";

impl Event {
    /// Makes the event part of a trace, unless it has a `traceparent` header of its own.
    ///
    /// Tracing never costs an event: a context that is malformed, or would break the limit on headers, is left out.
    pub fn join_trace(&mut self, traceparent: &str, tracestate: Option<&str>) {
        if self.header_named(TRACEPARENT).is_some() || !is_traceparent(traceparent) {
            return;
        }
        let tracestate = tracestate.filter(|state| !state.is_empty() && self.header_named(TRACESTATE).is_none());
        for (name, value) in [(TRACEPARENT, traceparent)].into_iter().chain(tracestate.map(|state| (TRACESTATE, state)))
        {
            self.headers.insert(name.into(), value.into());
            if self.validate_headers().is_err() {
                self.headers.remove(name);
                return;
            }
        }
    }

    /// In any case of its letters.
    pub(super) fn header_named(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }

    #[cfg(feature = "opentelemetry")]
    pub(crate) fn join_current_trace(&mut self) {
        use opentelemetry::trace::TraceContextExt;
        use tracing_opentelemetry::OpenTelemetrySpanExt;

        let context = tracing::Span::current().context();
        let span = context.span();
        let span = span.span_context();
        if span.is_valid() {
            let parent = format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), u8::from(span.is_sampled()));
            self.join_trace(&parent, Some(&span.trace_state().header()));
        }
    }

    #[cfg(not(feature = "opentelemetry"))]
    pub(crate) fn join_current_trace(&mut self) {}
}

fn is_traceparent(text: &str) -> bool {
    let mut parts = text.split('-');
    let mut hex = |digits: usize| {
        parts.next().filter(|part| part.len() == digits && part.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')))
    };
    let (Some(version), Some(trace), Some(span), Some(_flags)) = (hex(2), hex(32), hex(16), hex(2)) else {
        return false;
    };
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    // Later versions may add parts.
    version != "ff" && is_set(trace) && is_set(span) && (version != "00" || parts.next().is_none())
}
