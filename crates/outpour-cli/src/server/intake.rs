//! Bounds the memory of all the publishes under way, and reads their bodies within that bound.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::{connections::PATIENCE, problem::Problem};

/// Room for the largest payload even as base64.
const MAX_BODY: usize = 2 * outpour::Event::MAX_DATA_BYTES;
const BODY_TIME: Duration = Duration::from_mins(2);
/// For all requests together.
const ROOM: usize = 64 << 20;
/// Small requests have this much more, so that large ones can't shut them out.
const EXTRA_ROOM: usize = 16 << 20;
const SMALL: usize = 64 << 10;

#[derive(Default)]
pub struct Intake {
    taken: Arc<AtomicUsize>,
    /// Held while a large body is parsed. That takes more memory for a moment, and a core that delivery may want.
    pub parsing: tokio::sync::Mutex<()>,
}

/// One request's part of the room, until it is dropped.
pub struct Share {
    taken: Arc<AtomicUsize>,
    bytes: usize,
}

impl Intake {
    /// Room is taken as bytes arrive, so that announcing a large body takes none from others.
    pub async fn read(&self, mut body: Body) -> Result<(Vec<u8>, Share), Problem> {
        let too_large = || {
            Problem::too_large(format_args!("a body may be at most {} MiB; send fewer events at once", MAX_BODY >> 20))
        };
        let announced = body.size_hint().exact().map_or(MAX_BODY, |bytes| bytes.try_into().unwrap_or(usize::MAX));
        if announced > MAX_BODY {
            return Err(too_large());
        }
        let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly; nothing was recorded");
        let (mut bytes, mut share) = (Vec::new(), Share { taken: self.taken.clone(), bytes: 0 });
        let deadline = Instant::now() + BODY_TIME;
        while !body.is_end_stream()
            && let Some(frame) =
                timeout_at(deadline.min(Instant::now() + PATIENCE), body.frame()).await.map_err(too_slow)?
        {
            let frame = frame.map_err(|error| Problem::invalid(format_args!("can't read the body: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            let needed = bytes.len() + data.len();
            if needed > MAX_BODY {
                return Err(too_large());
            }
            if needed > share.bytes {
                share.grow(needed.next_power_of_two().min(announced).max(needed) - share.bytes)?;
                bytes.reserve_exact(share.bytes - bytes.len());
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes, share))
    }
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Result<(), Problem> {
        if self.bytes + more > ROOM {
            return Err(Problem::too_large("these events take too much memory together; send fewer at once"));
        }
        let room = if self.bytes + more <= SMALL { ROOM + EXTRA_ROOM } else { ROOM };
        self.bytes += more;
        if self.taken.fetch_add(more, Relaxed) + more > room {
            let detail = "too much is waiting to be recorded; nothing of this request was, so send it again";
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.bytes, Relaxed);
    }
}
