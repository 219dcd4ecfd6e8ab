//! An order goes through three transactions, and is announced only when the last has committed.
//!
//!     cargo run --example workflow --features sqlx-sqlite -- shop.db

use outpour::{Deferred, Destination, Event, Outbox};
use sqlx::SqlitePool;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let path = std::env::args().nth(1).ok_or("usage: workflow FILE")?;
    let outbox = Outbox::connect(&path).await?;
    let pool = SqlitePool::connect(&format!("sqlite:{path}")).await?;
    sqlx::query("create table if not exists orders (id integer primary key, status text)").execute(&pool).await?;

    // It reads the order when told of it, and so depends on the whole chain having finished.
    let reader = pool.clone();
    let consumer = Destination::handler("consumer", move |message| {
        let pool = reader.clone();
        async move {
            let id: i64 = message.event().parse()?;
            let status: String =
                sqlx::query_scalar("select status from orders where id = ?").bind(id).fetch_one(&pool).await?;
            println!("{}: order {id} is {status}", message.event().event_type);
            Ok(())
        }
    });
    let relay = outbox.relay().destination(consumer).start().await?;

    for (id, in_stock) in [(1, true), (2, false)] {
        let mut later = outbox.deferred();
        match fulfil(&pool, &mut later, id, in_stock).await {
            Ok(()) => eprintln!("order {id}: announced with {} events", later.publish().await?.len()),
            Err(error) => {
                eprintln!("order {id}: {error}, so nothing is announced");
                later.discard();
            }
        }
    }

    // A service would keep running; this one ends as soon as its consumer has caught up.
    outpour::testing::until_idle(&outbox).await?;
    relay.shutdown().await;
    Ok(())
}

async fn fulfil(pool: &SqlitePool, later: &mut Deferred, id: i64, in_stock: bool) -> Result<()> {
    for status in ["placed", "paid", "shipped"] {
        if status == "shipped" && !in_stock {
            return Err("out of stock".into());
        }
        let mut tx = pool.begin_with("begin immediate").await?;
        sqlx::query("replace into orders values (?, ?)").bind(id).bind(status).execute(&mut *tx).await?;
        tx.commit().await?;
        later.add(Event::new(format!("order.{status}")).key(id).json(&id)?);
    }
    Ok(())
}
