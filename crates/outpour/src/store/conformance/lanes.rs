//! Leases, saves, and parked and dead rows.

use super::*;

fn row(position: i64, key: i64, state: RowState, failed_at: Option<i64>) -> Row {
    let failure = failed_at.map(|at| Failure {
        attempts: 2,
        first_at: Moment(1),
        last_at: Moment(at),
        counted: Duration::from_secs(3),
        reason: format!("100% bad_{at}"),
    });
    Row { position: Position(position), key: KeyHash(key), state, failure }
}

fn positions(loaded: &Loaded) -> Vec<i64> {
    loaded.rows.iter().map(|stored| stored.row.position.0).collect()
}

pub async fn a_lease_has_one_holder(outbox: &Outbox) {
    let store = &*outbox.store;
    let lease = add_and_claim(store, "d").await.lease;
    let (lane, holder) = (lease.lane, async || stored(store, "d").await.lanes[0].holder);
    assert!(store.claim(lane, Token(2)).await.unwrap().is_none());
    assert_eq!(holder().await, Some(Token(1)));

    store.release(&lease).await.unwrap();
    let stale = Lease { lock: None, ..lease };
    drop(lease.lock);
    store.attend(Token(1), &Offer::default(), &[lane]).await.unwrap();
    assert_eq!(holder().await, None, "a lease that was released isn't renewed");
    let _next = store.claim(lane, Token(2)).await.unwrap().unwrap();
    assert!(store.parked_keys(&stale, &KeyQuery::Soonest(1)).await.unwrap().is_none());
    assert!(store.replay_rows(&stale, Position(0), 1).await.unwrap().is_none());
    store.release(&stale).await.unwrap();
    assert_eq!(holder().await, Some(Token(2)));
}

pub async fn a_save_needs_the_last_token_and_the_row_at_its_mark(outbox: &Outbox) {
    let store = &*outbox.store;
    commit(store, [event("k", 1)]).await;
    let lease = add_and_claim(store, "d").await.lease;
    let good = Save { copy: vec![(Seq(1), row(1, 1, RowState::Dead, Some(1)))], ..to_head(store, &[]).await };
    let mut rewound = good.clone();
    rewound.cursor.mark.id = Some(Uuid::nil());

    assert!(!store.save_if_held(&lease, Token(5), &rewound).await.unwrap());
    assert!(!store.save_if_held(&Lease { token: Token(4), ..lease.clone() }, Token(5), &good).await.unwrap());
    assert_eq!(store.count_dead(&DeadFilter::default()).await.unwrap(), 0);
    for _ in 0..2 {
        assert!(store.save_if_held(&lease, Token(5), &good).await.unwrap(), "a save may be repeated");
    }
    assert!(!store.save_if_held(&lease, Token(6), &good).await.unwrap());
    assert_eq!(store.count_dead(&DeadFilter::default()).await.unwrap(), 1);
}

pub async fn a_claim_finds_what_was_saved(outbox: &Outbox) {
    let store = &*outbox.store;
    commit(store, (1..=9).map(|n| event("k", n))).await;
    let mut lease = add_and_claim(store, "d").await.lease;
    save(store, &mut lease, &to_head(store, &[(1, 3), (4, 8)]).await).await;
    let mut second = to_head(store, &[(4, 5), (6, 8)]).await;
    second.cursor.delete.push(Seq(1));
    second.copy.push((Seq(2), row(7, 1, RowState::Parked, None)));
    let (last_success, down_since) = (Some(Moment(5)), Some(Moment(6)));
    second.report = Report { epoch: 1, delivered: 2, dead: 3, last_success, down_since, last_error: Some("e".into()) };
    save(store, &mut lease, &second).await;
    drop(lease);

    let claim = add_and_claim(store, "d").await;
    assert_eq!(claim.cursor, Cursor { mark: second.cursor.mark, open: [Seq(4)..Seq(5), Seq(6)..Seq(8)].into() });
    assert_eq!((claim.sound_mark, claim.report, claim.last_position), (claim.cursor.mark, second.report, Position(7)));
    assert!(store.roster().await.unwrap().source.strip_prefix("urn:uuid:").unwrap().parse::<Uuid>().is_ok());
}

pub async fn parked_rows_come_back_by_key_and_in_order(outbox: &Outbox) {
    let store = &*outbox.store;
    commit(store, (1..=6).map(|n| event("k", n))).await;
    let mut lease = add_and_claim(store, "d").await.lease;
    let wait =
        |failed_at, due| Wait { failed_at: Moment(failed_at), not_before: Moment(failed_at + 1), due: Moment(due) };
    let copy = (1..=6).map(|n| (Seq(n), row(n, if n % 2 == 0 { -5 } else { 9 }, RowState::Parked, None))).collect();
    let put_keys = vec![(KeyHash(-5), wait(20, 90)), (KeyHash(9), wait(10, 99)), (KeyHash(3), Wait::default())];
    save(store, &mut lease, &Save { copy, put_keys, ..to_head(store, &[]).await }).await;
    let failed = row(3, 9, RowState::Parked, Some(4));
    let second = Save {
        update: vec![(Position(3), failed.clone())],
        delete: vec![Position(1)],
        put_keys: vec![(KeyHash(9), wait(10, 50))],
        delete_keys: vec![KeyHash(3)],
        ..to_head(store, &[]).await
    };
    save(store, &mut lease, &second).await;
    store.trim(Seq(0), Moment::NEVER).await.unwrap();

    let refill = |key, after, rows| Refill { key: KeyHash(key), after: Position(after), rows };
    let refills = [refill(9, 0, 5), refill(3, 0, 5), refill(-5, 2, 1)];
    let loaded = store.parked_rows(&lease, &refills, PLENTY).await.unwrap().unwrap();
    assert_eq!((positions(&loaded), loaded.cut), (vec![3, 5, 4], false));
    assert_eq!((&loaded.rows[0].row, loaded.rows[0].event.data.as_deref()), (&failed, Some(&b"3"[..])));
    let loaded = store.parked_rows(&lease, &refills, 1).await.unwrap().unwrap();
    assert_eq!((positions(&loaded), loaded.cut), (vec![3], true));

    let keys = async |query| store.parked_keys(&lease, &query).await.unwrap().unwrap();
    let (minus_five, nine) = ((KeyHash(-5), wait(20, 90)), (KeyHash(9), wait(10, 50)));
    assert_eq!(keys(KeyQuery::Soonest(9)).await, [nine, minus_five]);
    assert_eq!(keys(KeyQuery::From(KeyHash(i64::MIN), 1)).await, [minus_five]);
    assert_eq!(keys(KeyQuery::Among(vec![KeyHash(3), KeyHash(9)])).await, [nine]);
    store.end_outage(lease.lane, Moment(15)).await.unwrap();
    assert_eq!(keys(KeyQuery::Soonest(9)).await, [(KeyHash(-5), wait(20, 21)), nine]);
}

pub async fn dead_letters_are_found_replayed_and_purged(outbox: &Outbox) {
    let store = &*outbox.store;
    let events = [Event::new("a.x").key(1), Event::new("A.y").tenant("t"), Event::new("b_z").key(1), Event::new("a.y")];
    commit(store, events.clone()).await;
    let (mut lease, revision) = (add_and_claim(store, "d").await.lease, stored(store, "d").await.revision);
    let copy = (1..=4).map(|n| (Seq(n), row(n, 1, RowState::Dead, Some(n * 10)))).collect();
    save(store, &mut lease, &Save { copy, ..to_head(store, &[]).await }).await;

    let all = DeadFilter::default;
    let text = |text: &str| Some(text.to_owned());
    for (filter, expected) in [
        (all(), &[4, 3, 2, 1][..]),
        (DeadFilter { event_type: text("a.*"), ..all() }, &[4, 1]),
        (DeadFilter { event_type: text("a_x"), ..all() }, &[]),
        (DeadFilter { key: text("1"), destination: text("d"), ..all() }, &[3, 1]),
        (DeadFilter { tenant: text("t"), ..all() }, &[2]),
        (DeadFilter { id: Some(events[2].id), ..all() }, &[3]),
        (DeadFilter { reason: text("% bad_2"), ..all() }, &[2]),
        (DeadFilter { since: Some(Moment(20).into()), until: Some(Moment(40).into()), ..all() }, &[3, 2]),
        (DeadFilter { group: text("100% bad_30"), ..all() }, &[3]),
        (DeadFilter { group: text("100% bad_3"), ..all() }, &[]),
        (DeadFilter { limit: Some(1), ..all() }, &[4]),
    ] {
        let mut letters = outbox.dead_letters().matching(filter.clone()).await.unwrap();
        let ids: Vec<_> = letters.next_page().await.unwrap().iter().map(|letter| letter.id).collect();
        assert_eq!(ids, Vec::from_iter(expected.iter().map(|n| events[n - 1].id)), "{filter:?}");
        assert_eq!(letters.count().await.unwrap(), expected.len() as u64);
    }
    assert_eq!(store.copied_event(lease.lane, Position(3)).await.unwrap().unwrap().id, events[2].id);

    assert_eq!(
        outbox.dead_letters().matching(DeadFilter { limit: Some(2), ..all() }).await.unwrap().replay().await.unwrap(),
        2
    );
    assert!(stored(store, "d").await.revision > revision);
    let rows = [1, 3].map(|position| (lease.lane, Position(position)));
    assert_eq!(store.change_dead("d", &rows, DeadChange::Purge).await.unwrap(), 1);
    assert_eq!(stored(store, "d").await.cleared, 3);
    let replays = store.replay_rows(&lease, Position(0), PLENTY).await.unwrap().unwrap();
    assert_eq!((positions(&replays), replays.rows[0].replay), (vec![3, 4], 1), "a replay can't be purged");
    assert_eq!(store.count_dead(&all()).await.unwrap(), 1);
    assert!(!store.is_idle(lease.lane, Seq::END).await.unwrap());
}

pub async fn the_backlog_is_open_and_unread_and_parked_events(outbox: &Outbox) {
    let store = &*outbox.store;
    let mut lease = add_and_claim(store, "d").await.lease;
    let lane = lease.lane;
    assert!(store.is_idle(lane, Seq::END).await.unwrap());
    commit(store, (1..=6).map(|n| event("k", n))).await;
    save(store, &mut lease, &to_head(store, &[(2, 4)]).await).await;
    commit(store, [Event::new("other")]).await;
    assert!(store.is_idle(lane, Seq(1)).await.unwrap() && !store.is_idle(lane, Seq(2)).await.unwrap());

    let rows =
        [row(1, 1, RowState::Parked, Some(1)), row(2, 1, RowState::Parked, None), row(3, 1, RowState::Dead, Some(1))];
    let copy = (4..).map(Seq).zip(rows).collect();
    let mut parking = Save { copy, put_keys: vec![(KeyHash(1), Wait::default())], ..Save::default() };
    parking.cursor.mark = Mark { seq: Seq(6), id: store.scan(Seq(6), &[], 1).await.unwrap().mark_id };
    save(store, &mut lease, &parking).await;
    assert!(!store.is_idle(lane, Seq(1)).await.unwrap());

    let status = outbox.status_of("d").await.unwrap();
    assert_eq!((status.pending, status.exact, status.retrying, status.dead), (5, true, 1, 1));
    assert!(status.oldest_pending_seconds.is_some_and(|age| age < 60.0));
    assert_eq!(store.tally_log(Seq(0), 2).await.unwrap().iter().map(|(_, tally)| tally.count).sum::<u64>(), 2);
}

pub async fn a_forgotten_lane_leaves_nothing(outbox: &Outbox) {
    let store = &*outbox.store;
    commit(store, [event("k", 1)]).await;
    let mut lease = add_and_claim(store, "d").await.lease;
    save(
        store,
        &mut lease,
        &Save { copy: vec![(Seq(1), row(1, 1, RowState::Dead, Some(1)))], ..to_head(store, &[]).await },
    )
    .await;
    assert!(outbox.forget("d").await.is_err(), "it is held");
    store.release(&lease).await.unwrap();
    let lane = lease.lane;
    drop(lease);
    outbox.forget("d").await.unwrap();
    assert!(!store.is_idle(lane, Seq::END).await.unwrap());
    assert_eq!(store.count_dead(&DeadFilter::default()).await.unwrap(), 0);
    assert_eq!(add_and_claim(store, "d").await.cursor, Cursor::default());
}
