//! What the insert trigger does on other databases: it drops repeats, and sets scheduled events aside.

use jiff::Timestamp;
use uuid::Uuid;

use super::{
    render::{Guarded, Template},
    rows_of,
    session::Session,
    staging::insert,
};
use crate::{
    Result,
    engine::Moment,
    store::sql::{
        schedule::MYSQL,
        statement::{Column, Rows, Statement, Value, sql},
    },
};

type Given = Vec<(&'static str, Vec<Value>)>;

struct Claim {
    row: usize,
    /// Empty for none.
    tenant: String,
    key: String,
    /// A new one, so that finding it under the key proves that this claim was the first.
    id: Uuid,
    kept_from: i64,
}

/// Runs the statement that records events.
pub(super) async fn record(session: &mut Session, Statement { mut given, .. }: Statement) -> Result<()> {
    let (times, keys) = (take::<Timestamp>(&mut given, "@deliver_at"), take::<String>(&mut given, "@idempotency_key"));
    if times.is_empty() {
        // These wait for no key, so they mustn't be set aside for later events to pass.
        return insert(session, "outpour_events", given).await.map_err(|mut error| {
            error.is_contention = false;
            error
        });
    }
    let Moment(now) = run(session, sql("select {now}")).await?.first().required()?;
    let dues = Vec::from_iter(times.iter().map(|time| time.map(Timestamp::as_microsecond).filter(|&due| due > now)));
    let (mut ids, tenants) = (take::<Uuid>(&mut given, "@id"), take::<String>(&mut given, "@tenant"));

    let mut claims = Vec::from_iter(keys.into_iter().enumerate().filter_map(|(row, key)| {
        let (tenant, kept_from) = (tenants[row].clone().unwrap_or_default(), dues[row].unwrap_or(now));
        Some(Claim { row, tenant, key: key?, id: Uuid::now_v7(), kept_from })
    }));
    // In the order in which `emit` claims them too, so that two batches can't deadlock.
    claims.sort_by(|one, other| (&one.tenant, &one.key).cmp(&(&other.tenant, &other.key)));
    for (claim, first) in claims.iter().zip(first_ids(session, &claims).await?) {
        ids[claim.row] = (first == claim.id).then_some(first);
    }
    given.extend([("@id", values(&ids)), ("@tenant", values(&tenants))]);

    // Only a repeat has no id by now.
    insert(session, "outpour_events", only(&given, |row| ids[row].is_some() && dues[row].is_none())).await?;
    given.push(("@due", values(&dues)));
    insert(session, "outpour_scheduled", only(&given, |row| ids[row].is_some() && dues[row].is_some())).await
}

/// Claims the keys that are free, and returns the id that each key has then.
async fn first_ids(session: &mut Session, claims: &[Claim]) -> Result<Vec<Uuid>> {
    let for_each = |statement| {
        sql(statement)
            .given("@tenant", claims, |claim| claim.tenant.clone())
            .given("@idempotency_key", claims, |claim| claim.key.clone())
            .given("@id", claims, |claim| claim.id)
            .given("@kept_from", claims, |claim| claim.kept_from)
    };
    // Inserts that wait for one key deadlock if its holder rolls back, and the victim may be the application's. Under read
    // committed this lock doesn't, so the waiting is done here. Keys that have committed are left alone.
    let wait = "select 1 from {given} straight_join outpour.idempotency_keys held force index (primary)
                  on held.tenant = cast(@tenant as binary) and held.idempotency_key = cast(if((
                    select 1 from outpour.idempotency_keys seen
                    where seen.tenant = cast(@tenant as binary) and seen.idempotency_key = cast(@idempotency_key as binary)
                  ) is null, @idempotency_key, '') as binary) for update /*!80001 of held */";
    run(session, for_each(wait)).await?;
    let claim = "insert ignore into outpour.idempotency_keys (tenant, idempotency_key, id, kept_from)
                 select @tenant, @idempotency_key, @id, @kept_from from {given}";
    run(session, for_each(claim)).await?;
    run(session, for_each(MYSQL.first_ids)).await?.map(|cells| cells.required())
}

pub(super) async fn run(session: &mut Session, statement: Statement) -> Result<Rows> {
    let template = Template::of(&statement);
    Ok(rows_of(&template, session.run(&template.render(Guarded::No)).await?.into_iter()))
}

/// Empty if there is no such column.
fn take<T: Column>(given: &mut Given, name: &str) -> Vec<Option<T>> {
    let column = given.iter().position(|(other, _)| *other == name).map(|at| given.remove(at).1);
    column.into_iter().flatten().map(T::unwrap).collect()
}

fn values<T: Column + Clone>(column: &[Option<T>]) -> Vec<Value> {
    column.iter().cloned().map(T::wrap).collect()
}

fn only(given: &Given, is_picked: impl Fn(usize) -> bool) -> Given {
    let picked =
        |column: &[Value]| (0..column.len()).filter(|&row| is_picked(row)).map(|row| column[row].clone()).collect();
    given.iter().map(|(name, column)| (*name, picked(column))).collect()
}
