//! Whether a destination is down, and how often it may be tried while it is.

use std::{ops::Range, time::Duration};

use super::Moment;

const FAILURES_UNTIL_DOWN: u32 = 20;
const TIME_UNTIL_DOWN: Duration = Duration::from_secs(30);
pub(super) const QUICKEST_PROBE: Duration = Duration::from_millis(100);
pub(super) const SLOWEST_PROBE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Health {
    /// When the latest call that succeeded was started.
    last_success: Option<Moment>,
    streak: Option<Streak>,
    next_probe: Moment,
    last_outage: Option<Range<Moment>>,
}

/// Failures with no delivery or rejection between them.
struct Streak {
    since: Moment,
    failures: u32,
    down: bool,
}

impl Health {
    /// Takes in what a lane has stored, unless the destination has answered since.
    pub fn recall(&mut self, last_success: Option<Moment>, down_since: Option<Moment>) {
        if let Some(since) = down_since.filter(|&since| !self.has_succeeded_since(since) && self.up_since() <= since) {
            let since = self.streak.as_ref().map_or(since, |streak| streak.since.min(since));
            self.streak = Some(Streak { since, failures: FAILURES_UNTIL_DOWN, down: true });
        }
        self.last_success = self.last_success.max(last_success);
    }

    /// The latest that is over.
    pub fn last_outage(&self) -> Option<Range<Moment>> {
        self.last_outage.clone()
    }

    fn up_since(&self) -> Moment {
        self.last_outage.as_ref().map(|outage| outage.end).unwrap_or_default()
    }

    pub fn last_success(&self) -> Option<Moment> {
        self.last_success
    }

    pub fn has_succeeded_since(&self, moment: Moment) -> bool {
        self.last_success.is_some_and(|success| success > moment)
    }

    /// When the first failure of the current outage came.
    pub fn down_since(&self) -> Option<Moment> {
        self.streak.as_ref().filter(|streak| streak.down).map(|streak| streak.since)
    }

    pub fn is_down(&self) -> bool {
        self.down_since().is_some()
    }

    pub fn succeeded(&mut self, started: Moment) {
        self.last_success = self.last_success.max(Some(started));
    }

    /// Returns true if this answer ends an outage.
    pub fn answered(&mut self, now: Moment) -> bool {
        let ended = self.streak.take().filter(|streak| streak.down);
        ended.map(|streak| self.last_outage = Some(streak.since..now)).is_some()
    }

    /// Whether the destination has been up all the time since then.
    pub fn has_been_up_since(&self, moment: Moment) -> bool {
        !self.is_down() && self.up_since() <= moment
    }

    pub fn failed(&mut self, first_failed: Moment, started: Moment, now: Moment) {
        // If others have got through since this event first failed, the fault is the event's. And a call from an
        // outage that has ended is old news.
        if !self.has_succeeded_since(first_failed) && started >= self.up_since() {
            let streak = self.streak.get_or_insert(Streak { since: now, failures: 0, down: false });
            streak.failures = streak.failures.saturating_add(1);
        }
    }

    /// Returns true if the destination goes down now. Time alone doesn't do that when no event is left to fail.
    pub fn tick(&mut self, now: Moment, is_busy: bool) -> bool {
        self.streak.take_if(|streak| !is_busy && !streak.down && now.since(streak.since) >= TIME_UNTIL_DOWN);
        let Some(streak) = self.streak.as_mut().filter(|streak| !streak.down) else { return false };
        streak.down = streak.failures >= FAILURES_UNTIL_DOWN || now.since(streak.since) >= TIME_UNTIL_DOWN;
        streak.down
    }

    pub fn next_tick(&self) -> Option<Moment> {
        self.streak.as_ref().filter(|streak| !streak.down).map(|streak| streak.since + TIME_UNTIL_DOWN)
    }

    pub fn next_probe(&self) -> Moment {
        self.next_probe
    }

    /// Probes slow down as the outage lasts, and at once if they hang, so that slots are free when it ends.
    pub fn probed(&mut self, now: Moment, hanging: bool) {
        let outage = self.down_since().map_or(Duration::ZERO, |since| now.since(since));
        self.next_probe =
            now + if hanging { SLOWEST_PROBE } else { (outage / 30).clamp(QUICKEST_PROBE, SLOWEST_PROBE) };
    }
}
