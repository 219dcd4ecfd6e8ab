//! The store on a SQL database. The statements stand once, by subject, and a dialect runs them.

mod backlog;
mod dead;
mod dialect;
mod inbox;
mod lanes;
mod log;
mod parked;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod schema;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod statement;

use dialect::{Dialect, Synced};
use statement::{Rows, Statement, sql};

use super::*;

#[derive(Clone)]
pub(crate) struct Sql(Arc<dyn Dialect>);

impl dyn Dialect {
    async fn read_all<const N: usize>(&self, queries: [Statement; N]) -> Result<[Rows; N]> {
        let mut results = self.read(queries.into()).await?.into_iter();
        Ok(std::array::from_fn(|_| results.next().unwrap_or_default()))
    }

    async fn query(&self, query: Statement) -> Result<Rows> {
        self.read_all([query]).await.map(|[rows]| rows)
    }
}

impl Sql {
    pub async fn open(&self) -> Result<()> {
        schema::check(&*self.0).await?;
        self.0.prepare().await
    }

    pub async fn migrate(&self) -> Result<(usize, usize)> {
        schema::migrate(&*self.0).await
    }

    pub fn migration_script(&self, from: usize) -> String {
        schema::script(&*self.0, from)
    }

    pub fn in_schema(&self, sql: &str) -> String {
        self.0.in_schema(sql)
    }

    /// Runs statements that change the schema, such as grants, all or none.
    pub async fn alter(&self, script: String) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        transaction.lock_schema().await?;
        transaction.script(script).await?;
        transaction.commit().await
    }
}

#[async_trait]
impl Store for Sql {
    fn save_every(&self) -> Duration {
        self.0.save_every()
    }

    async fn now(&self) -> Result<Moment> {
        self.0.query(sql("select {now}")).await?.first().required()
    }

    async fn source(&self) -> Result<String> {
        self.0.query(sql("select source from outpour.meta")).await?.first().required()
    }

    async fn record(&self, events: &[Queued<'_>]) -> Result<()> {
        self.0.write(log::insert(events.iter().map(|queued| queued.event)), Vec::new(), Synced::Now).await.map(drop)
    }

    async fn append(&self) -> Result<Box<dyn Append>> {
        Ok(Box::new(log::Appending(self.0.begin().await?)))
    }

    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
        log::scan(&*self.0, mark, ranges, weight).await
    }

    async fn horizon(&self) -> Result<Xid> {
        self.0.query(sql("select {new_xid}")).await?.first().required()
    }

    async fn head(&self) -> Result<Mark> {
        Ok(log::mark(
            &mut self.0.query(sql("select seq, id from outpour.events order by seq desc limit 1")).await?.first(),
        ))
    }

    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>> {
        log::missing_below(&*self.0, mark).await
    }

    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>> {
        log::trim(&*self.0, after, cutoff).await
    }

    async fn add_lane(&self, destination: &str, filter: &Filter, start: &Cursor) -> Result<()> {
        lanes::add(&*self.0, destination, filter, start).await
    }

    async fn lanes(&self) -> Result<Vec<LaneInfo>> {
        lanes::list(&*self.0).await
    }

    async fn forget_unless_held(&self, lane: LaneId) -> Result<bool> {
        lanes::forget(&*self.0, lane).await
    }

    async fn claim(&self, lane: LaneId, owner: Token, filter: &Filter) -> Result<Option<Claim>> {
        lanes::claim(&*self.0, lane, owner, filter).await
    }

    async fn renew(&self, lease: &Lease) -> Result<Option<i64>> {
        lanes::renew(&*self.0, lease).await
    }

    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
        lanes::save(&*self.0, lease, next, save).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        lanes::release(&*self.0, lease).await
    }

    async fn parked_keys(&self, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>> {
        parked::keys(&*self.0, lease, query).await
    }

    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()> {
        parked::end_outage(&*self.0, lane, since).await
    }

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
        parked::rows(&*self.0, lease, keys, weight).await
    }

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
        parked::replays(&*self.0, lease, after, weight).await
    }

    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool> {
        backlog::is_idle(&*self.0, lane, through).await
    }

    async fn backlog(&self, lane: LaneId, limit: usize) -> Result<Backlog> {
        backlog::count(&*self.0, lane, limit).await
    }

    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>> {
        dead::list(&*self.0, filter, from, way, limit).await
    }

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64> {
        dead::count(&*self.0, filter).await
    }

    async fn total_dead(&self) -> Result<u64> {
        dead::total(&*self.0).await
    }

    async fn dead_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>> {
        parked::dead_event(&*self.0, lane, position).await
    }

    async fn change_dead(&self, lane: LaneId, positions: &[Position], change: DeadChange) -> Result<()> {
        dead::change(&*self.0, lane, positions, change).await
    }
}
