//! The receiving end of a webhook, for any HTTP server to call.

use bytes::Bytes;
use http::HeaderMap;
use outpour::{Outbox, consume::Webhook};
use sqlx::PgPool;

pub async fn charge(
    outbox: &Outbox,
    pool: &PgPool,
    secret: &str,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<(), Box<dyn std::error::Error>> {
    let received = Webhook::new([secret])?.verify(headers, body)?;
    let mut tx = pool.begin().await?;
    if outbox.inbox("billing").first_time(&mut tx, received.event.id).await? {
        sqlx::query("update accounts set balance = balance - 10 where id = 7").execute(&mut *tx).await?;
    }
    tx.commit().await?;
    Ok(())
}
