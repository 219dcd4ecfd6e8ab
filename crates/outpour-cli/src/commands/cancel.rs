//! `outpour cancel`.

use serde_json::json;
use uuid::Uuid;

use crate::{Failure, Setup};

pub async fn cancel(setup: &Setup, id: Uuid) -> Result<(), Failure> {
    if !setup.console().await?.cancel(id).await? {
        return Err(Failure::failed(format_args!(
            "no event {id} is scheduled: it has fallen due, was cancelled before, or was never recorded here. \
             `outpour trace {id}` shows whether it was sent"
        )));
    }
    setup.summarize(&json!({"id": id, "cancelled": true}), format_args!("cancelled {id}; it will never be sent"))
}
