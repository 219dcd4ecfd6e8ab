//! The demo's shop: orders are placed, paid and shipped.

use std::time::Duration;

use outpour::{Event, Outbox, Result};
use serde_json::json;
use tokio::time::sleep;

/// Billing rejects its payment, and the warehouse keeps failing it.
pub const TROUBLED_ORDER: u64 = 1234;
const FIRST_ORDER: u64 = 1150;
/// So many are there from the start, so that there is something to see.
const EARLIER_ORDERS: u64 = 100;
const GOODS: [(&str, u64); 5] =
    [("Watering can", 2400), ("Teapot", 3850), ("Funnel", 590), ("Carafe", 2900), ("Garden hose", 4500)];

/// Ends only if the database fails.
pub async fn trade(outbox: &Outbox) -> Result<()> {
    for newest in FIRST_ORDER.. {
        let steps = [("order.placed", newest), ("order.paid", newest - 2), ("order.shipped", newest - 5)];
        let events = steps.into_iter().filter(|(_, order)| *order >= FIRST_ORDER).map(event);
        outbox.record_all(events.collect::<Result<_>>()?).await?;
        if newest >= FIRST_ORDER + EARLIER_ORDERS {
            // Customers come in waves.
            sleep(Duration::from_secs_f64(0.2 + 0.1 * (newest as f64 / 14.0).sin())).await;
        }
    }
    Ok(())
}

fn event((step, order): (&str, u64)) -> Result<Event> {
    let ((name, cents), quantity) = (GOODS[order as usize % GOODS.len()], 1 + order % 3);
    Event::new(step).key(order).json(&json!({
        "order": order,
        "customer": format!("customer-{}", order * 7 % 97),
        "items": [{"name": name, "quantity": quantity}],
        "total_cents": cents * quantity,
    }))
}
