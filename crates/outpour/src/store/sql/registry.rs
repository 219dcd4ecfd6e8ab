//! Statements on members, and the roster.

use async_trait::async_trait;

use super::{
    Sql, destinations,
    dialect::{Lockable, Synced, Taken},
    lanes::{report, report_columns},
    schema,
    statement::{Cells, json, sql},
};
use crate::{
    Error, Result,
    engine::{Cursor, DestinationInfo, LaneId, LaneInfo, Moment, Offer, Roster, Token, micros},
    store::{Amendment, LEASE_TERM, Lock, Registry, registry::MEMBER_TERM},
};

impl Sql {
    pub(super) fn is_alive(&self, what: Lockable, until: Moment, now: Moment) -> bool {
        self.db.is_locked(what).unwrap_or(until > now)
    }

    fn destination(&self, cells: &mut Cells, now: Moment) -> Result<DestinationInfo> {
        let (id, owner, lease_until) = (cells.required()?, cells.required()?, cells.required()?);
        let lane = LaneInfo {
            id,
            holder: self.is_alive(Lockable::Lane(id), lease_until, now).then_some(owner),
            lease_until,
            token: cells.required()?,
            mark: cells.required()?,
            report: report(cells)?,
        };
        Ok(DestinationInfo {
            name: cells.required()?,
            formerly: cells.json()?.unwrap_or_default(),
            filter: cells.json()?.unwrap_or_default(),
            shards: cells.required()?,
            paused: cells.required()?,
            revision: cells.required()?,
            cleared: cells.required()?,
            lanes: vec![lane],
        })
    }
}

#[async_trait]
impl Registry for Sql {
    async fn roster(&self) -> Result<Roster> {
        // The time is from before the rest was read, so leases look shorter rather than longer.
        let meta = sql("select version, needs, {now}, source from outpour.meta");
        let lanes = sql(concat!(
            "select id, owner, lease_until, token, mark, ",
            report_columns!(),
            ", name, formerly, wants, shards, paused, revision, cleared
             from outpour.lanes join outpour.destinations on name = destination order by name, shard"
        ));
        let members = sql("select id, alive_until, offer from outpour.members");
        let [meta, lanes, members] = match self.db.read_all([meta, lanes, members]).await {
            Ok(rows) => rows,
            // If the tables are missing or have changed, that is the better thing to say.
            Err(error) if error.kind() == crate::ErrorKind::Schema => {
                return schema::check(&*self.db).await.and(Err(error));
            }
            Err(error) => return Err(error),
        };

        let mut meta = meta.first();
        schema::version(&*self.db, &mut meta)?;
        let mut roster = Roster { now: meta.required()?, source: meta.required()?, ..Roster::default() };
        for destination in lanes.map(|cells| self.destination(cells, roster.now))? {
            match roster.destinations.last_mut().filter(|last| last.name == destination.name) {
                Some(last) => last.lanes.extend(destination.lanes),
                None => roster.destinations.push(destination),
            }
        }
        for (id, until, offer) in members.map(|cells| Ok((cells.required()?, cells.required()?, cells.json()?)))? {
            if self.is_alive(Lockable::Member(id), until, roster.now) {
                roster.members.insert(id, offer.unwrap_or_default());
            }
        }
        Ok(roster)
    }

    async fn enter(&self, member: Token) -> Result<Option<Lock>> {
        let members = self.db.query(sql("select id, alive_until, {now} from outpour.members")).await?;
        let mut dead = members.map(|cells| Ok((cells.required()?, cells.required()?, cells.required()?)))?;
        dead.retain(|&(id, until, now)| !self.is_alive(Lockable::Member(id), until, now));
        if !dead.is_empty() {
            let delete = sql("delete from outpour.members where id in (select @id from {given})");
            self.db.write(delete.given("@id", &dead, |(id, ..)| *id), Vec::new(), Synced::Later).await?;
            dead.iter().for_each(|(id, ..)| self.db.remove_lock(Lockable::Member(*id)));
        }
        match self.db.lock(Lockable::Member(member))? {
            Some(Taken::Busy) => Err(Error::database("its own lock file is in use")),
            Some(Taken::Ours(lock)) => Ok(Some(lock)),
            None => Ok(None),
        }
    }

    async fn attend(&self, member: Token, offer: &Offer, lanes: &[LaneId]) -> Result<()> {
        let alive = sql("insert into outpour.members (id, alive_until, offer) values (:member, {now} + :term, :offer)
                         on conflict (id) do update set alive_until = excluded.alive_until, offer = excluded.offer returning 1")
            .bind(":member", member)
            .bind(":term", micros(MEMBER_TERM))
            .bind(":offer", json(offer));
        // Not those that a save has just renewed: it is the busy lanes whose rows may be locked.
        let renew = sql("update outpour.lanes set lease_until = {now} + :term
                         where id in (select @lane from {given}) and owner = :member
                           and lease_until > 0 and lease_until < {now} + :term - 500000")
        .bind(":member", member)
        .bind(":term", micros(LEASE_TERM))
        .given("@lane", lanes, |lane| *lane);
        self.db.write(alive, vec![renew], Synced::Later).await.map(drop)
    }

    async fn leave(&self, member: Token) -> Result<()> {
        // Under a file lock the row can stay, which spares the application's database a write.
        if self.db.is_locked(Lockable::Member(member)).is_some() {
            self.db.remove_lock(Lockable::Member(member));
            return Ok(());
        }
        let delete = sql("delete from outpour.members where id = :member").bind(":member", member);
        self.db.write(delete, Vec::new(), Synced::Later).await.map(drop)
    }

    async fn add_destination(&self, new: &DestinationInfo, start: &Cursor) -> Result<()> {
        destinations::add(&*self.db, new, start).await
    }

    async fn amend(&self, name: &str, amendment: &Amendment) -> Result<bool> {
        destinations::amend(self, name, amendment).await
    }
}
