//! Statements that add, change and delete a destination.

use super::{
    Sql,
    dialect::{Dialect, Lockable, Taken, Transaction},
    lanes::{put_ranges, with_report},
    statement::{Rows, Statement, json, sql},
};
use crate::{
    Result,
    engine::{Cursor, DestinationInfo, LaneId, Moment, Report, Seq, Token},
    store::Amendment,
};

/// A transaction that has locked one destination's row and raised its revision. It binds `:name` in every statement.
pub(super) struct Revising {
    transaction: Box<dyn Transaction>,
    name: String,
}

impl Revising {
    async fn unlocked(db: &dyn Dialect, name: &str) -> Result<Self> {
        let mut transaction = db.begin().await?;
        transaction.be_brief().await?;
        Ok(Self { transaction, name: name.into() })
    }

    /// `None` if there is no such destination.
    pub async fn begin(db: &dyn Dialect, name: &str) -> Result<Option<Self>> {
        let mut this = Self::unlocked(db, name).await?;
        let revise = sql("update outpour.destinations set revision = revision + 1 where name = :name returning 1");
        Ok(this.finds(revise).await?.then_some(this))
    }

    pub async fn run(&mut self, statement: Statement) -> Result<Rows> {
        let has_name = statement.sql.contains(":name");
        self.transaction.run(if has_name { statement.bind(":name", self.name.clone()) } else { statement }).await
    }

    async fn finds(&mut self, statement: Statement) -> Result<bool> {
        Ok(!self.run(statement).await?.rows.is_empty())
    }

    async fn run_all(&mut self, statements: impl IntoIterator<Item = Statement, IntoIter: Send>) -> Result<bool> {
        for statement in statements {
            self.run(statement).await?;
        }
        Ok(true)
    }

    pub async fn commit(self) -> Result<()> {
        self.transaction.commit().await
    }

    /// Locks the lanes' rows, so that no claim or save gets in between.
    async fn lanes(&mut self) -> Result<Vec<(LaneId, Token, bool)>> {
        self.run(sql("update outpour.lanes set token = token where destination = :name")).await?;
        self.run(sql("select id, owner, lease_until, {now} from outpour.lanes where destination = :name"))
            .await?
            .map(|cells| Ok((cells.required()?, cells.required()?, cells.required::<Moment>()? > cells.required()?)))
    }

    /// The first has the counts. Returns their ids.
    async fn add_lanes(&mut self, shards: usize, cursor: &Cursor, report: &Report) -> Result<Vec<LaneId>> {
        // Random, so that a relay which still runs a lane that is gone can't take a new one for it.
        let lanes: Vec<_> = (0..shards).map(|_| LaneId(Token::random().0 & i64::MAX)).collect();
        let insert = sql("insert into outpour.lanes (id, destination, shard, mark, mark_id, saved_at,
                                                     epoch, delivered, dead, last_success, down_since, last_error)
                          select @lane, :name, @shard, :mark, :mark_id, {now},
                                 :epoch, :delivered * @first, :dead * @first, :last_success, :down_since, :last_error
                          from {given}")
        .bind(":mark", cursor.mark.seq)
        .bind(":mark_id", cursor.mark.id)
        .given("@lane", &lanes, |lane| *lane)
        .given("@shard", 0..shards, |shard| shard)
        .given("@first", 0..shards, |shard| shard == 0);
        self.run(with_report(insert, report)).await?;
        let open: Vec<_> = cursor.open.iter().cloned().collect();
        for &lane in &lanes {
            self.run(put_ranges(lane, &open)).await?;
        }
        if shards > 1 {
            self.shut_out_version_1().await?;
        }
        Ok(lanes)
    }

    /// A relay that knows only version 1 obeys no shards, stored filter, pause or former name. It isn't a member, and loses
    /// its lease with its token.
    async fn shut_out_version_1(&mut self) -> Result<()> {
        if self.finds(sql("update outpour.meta set needs = 2 where needs < 2 returning 1")).await? {
            self.run(sql("update outpour.lanes set token = 0 where owner not in (select id from outpour.members)"))
                .await?;
        }
        Ok(())
    }

    async fn delete_from(&mut self, lanes: &[LaneId], statements: &[&'static str]) -> Result<bool> {
        let each = |text: &'static str| lanes.iter().map(move |lane| sql(text).bind(":lane", *lane));
        self.run_all(statements.iter().copied().flat_map(each).collect::<Vec<_>>()).await
    }
}

macro_rules! delete_lanes_from {
    ($($table:literal by $column:literal),*) => {
        &[$(concat!("delete from outpour.", $table, " where ", $column, " = :lane")),*]
    };
}

pub(super) async fn add(db: &dyn Dialect, new: &DestinationInfo, start: &Cursor) -> Result<()> {
    let mut adding = Revising::unlocked(db, &new.name).await?;
    let insert = sql("insert into outpour.destinations (name, formerly, wants, shards, paused)
                      values (:name, :formerly, :wants, :shards, :paused) on conflict do nothing returning 1")
    .bind(":formerly", json(&new.formerly))
    .bind(":wants", json(&new.filter))
    .bind(":shards", new.shards)
    .bind(":paused", new.paused);
    if adding.finds(insert).await? {
        adding.add_lanes(new.shards, start, &Report::default()).await?;
        if start.mark.seq > Seq(0) {
            let before =
                sql("insert into outpour.eras (destination, revision, low, high) values (:name, 0, :low, :high)");
            adding.run(before.bind(":low", start.lowest_unsettled()).bind(":high", start.mark.seq.next())).await?;
        }
    }
    adding.commit().await
}

pub(super) async fn amend(store: &Sql, name: &str, amendment: &Amendment) -> Result<bool> {
    let Some(mut it) = Revising::begin(&*store.db, name).await? else { return Ok(false) };
    let (mut gone, mut locks) = (Vec::new(), Vec::new());
    let holds = match amendment {
        Amendment::Nothing => true,
        Amendment::Filter { old, new } => {
            let stored =
                it.run(sql("select wants from outpour.destinations where name = :name")).await?.first().json()?;
            let era = sql("insert into outpour.eras (destination, revision, low, high, wants)
                           select name, revision,
                                  (select min(coalesce((select min(low) from outpour.open_ranges where lane = id), mark + 1))
                                   from outpour.lanes where destination = name), :end, wants
                           from outpour.destinations where name = :name");
            let set = sql("update outpour.destinations set wants = :wants where name = :name");
            stored.as_ref() == Some(old)
                && it.run_all([era.bind(":end", Seq::END), set.bind(":wants", json(new))]).await?
        }
        Amendment::EndEras(high) => {
            let end = sql("update outpour.eras set high = :high where destination = :name and high = :end");
            it.run_all([end.bind(":high", *high).bind(":end", Seq::END)]).await?
        }
        Amendment::Shards(shards) => {
            it.run_all([
                sql("update outpour.destinations set shards = :shards where name = :name").bind(":shards", *shards)
            ])
            .await?
        }
        Amendment::Paused(paused) => {
            it.run_all([
                sql("update outpour.destinations set paused = :paused where name = :name").bind(":paused", *paused)
            ])
            .await?
        }
        Amendment::Names { name: new, formerly } => rename(&mut it, new, formerly).await?,
        Amendment::Forget => {
            let lanes = it.lanes().await?;
            gone = lanes.iter().map(|(lane, ..)| *lane).collect();
            locks = gone.iter().map(|&lane| store.db.lock(Lockable::Lane(lane))).collect::<Result<_>>()?;
            let is_held = lanes.iter().any(|(.., is_leased)| *is_leased)
                || locks.iter().any(|lock| matches!(lock, Some(Taken::Busy)));
            !is_held && forget(&mut it, &gone).await?
        }
        Amendment::Reshard { owner, shards, cursor, report, inherited } => {
            let lanes = it.lanes().await?;
            gone = lanes.iter().map(|(lane, ..)| *lane).collect();
            let inherit = sql("update outpour.destinations set inherited = :inherited where name = :name");
            lanes.iter().all(|(_, claimer, _)| claimer == owner)
                && it.run_all([inherit.bind(":inherited", json(inherited))]).await?
                && reshard(&mut it, &gone, *shards, cursor, report).await?
        }
    };
    if holds {
        if matches!(amendment, Amendment::Filter { .. } | Amendment::Paused(true) | Amendment::Names { .. }) {
            it.shut_out_version_1().await?;
        }
        it.commit().await?;
        gone.into_iter().for_each(|lane| store.db.remove_lock(Lockable::Lane(lane)));
    }
    drop(locks);
    Ok(holds)
}

async fn rename(it: &mut Revising, new: &str, formerly: &[String]) -> Result<bool> {
    let to = |text| sql(text).bind(":new", new.to_owned());
    let renames = [
        to("update outpour.destinations set name = :new, formerly = :formerly where name = :name")
            .bind(":formerly", json(&formerly)),
        to("update outpour.lanes set destination = :new where destination = :name"),
        to("update outpour.eras set destination = :new where destination = :name"),
        to("update outpour.purged set destination = :new where destination = :name"),
    ];
    Ok(!it.finds(to("select 1 from outpour.destinations where name = :new and name <> :name")).await?
        && it.run_all(renames).await?)
}

async fn forget(it: &mut Revising, lanes: &[LaneId]) -> Result<bool> {
    let by_name = [
        "update outpour.meta set forgotten_dead = forgotten_dead + (select sum(dead) from outpour.lanes where destination = :name)",
        "delete from outpour.destinations where name = :name",
        "delete from outpour.eras where destination = :name",
        "delete from outpour.purged where destination = :name",
    ];
    it.run_all(by_name.map(sql)).await?;
    it.delete_from(
        lanes,
        delete_lanes_from!("lanes" by "id", "open_ranges" by "lane", "parked_keys" by "lane", "parked" by "lane"),
    )
    .await
}

async fn reshard(it: &mut Revising, old: &[LaneId], shards: usize, cursor: &Cursor, report: &Report) -> Result<bool> {
    it.delete_from(old, delete_lanes_from!("lanes" by "id", "open_ranges" by "lane")).await?;
    it.add_lanes(shards, cursor, report).await?;
    // The shard is `KeyHash::shard`. A key's rows all come from one lane, so numbering them afresh keeps their order.
    macro_rules! new_lane {
        () => {
            "(select id from outpour.lanes where destination = :name and shard = ((key_hash >> 52) & 4095) % :shards)"
        };
    }
    macro_rules! numbered {
        () => {
            "(select position as old, row_number() over (order by position) as nth from outpour.parked where lane = :lane) numbered"
        };
    }
    let mut moved = 0;
    for &lane in old {
        let rows = sql(concat!(
            "update outpour.parked as moved set lane = ",
            new_lane!(),
            ", position = :moved + numbered.nth from ",
            numbered!(),
            " where lane = :lane and position = numbered.old"
        ))
        .on_mysql(concat!(
            "update ",
            numbered!(),
            " straight_join outpour.parked on lane = :lane and position = numbered.old set lane = ",
            new_lane!(),
            ", position = :moved + numbered.nth"
        ));
        let keys = sql(concat!("update outpour.parked_keys set lane = ", new_lane!(), " where lane = :lane"));
        let count = sql("select count(*) from outpour.parked where lane = :lane").bind(":lane", lane);
        let count: i64 = it.run(count).await?.first().required()?;
        it.run_all([rows.bind(":moved", moved), keys].map(|it| it.bind(":lane", lane).bind(":shards", shards))).await?;
        moved += count;
    }
    Ok(true)
}
