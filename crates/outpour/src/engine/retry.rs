//! When a failed event is tried again, and when it is given up.

use std::time::Duration;

use super::Failure;

/// The longest that a `Retry-After` is obeyed.
pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How a destination retries. By default it waits 1 s, doubling to 5 minutes, and gives up after 3 days.
///
/// Waits vary by up to a quarter either way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    first: Duration,
    max: Duration,
    give_up_after: Duration,
    attempts: Option<u32>,
    also: Vec<u16>,
    /// The 4xx statuses that are retried without being listed in `also`.
    blameless: &'static [u16],
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            first: Duration::from_secs(1),
            max: Duration::from_mins(5),
            give_up_after: Duration::from_hours(72),
            attempts: None,
            also: Vec::new(),
            blameless: &[401, 403, 408, 409, 429],
        }
    }
}

impl Retry {
    /// Three calls, with waits doubling from 1 s, and of the 4xx statuses only 409 and 429 are retried.
    /// It is the default for an outbox in memory, and can be adjusted like any other.
    pub fn best_effort() -> Self {
        Self { attempts: Some(3), blameless: &[409, 429], ..Self::default() }
    }

    /// The wait after the first failure.
    pub fn first(self, first: Duration) -> Self {
        Self { first, ..self }
    }

    /// The longest wait.
    pub fn max(self, max: Duration) -> Self {
        Self { max, ..self }
    }

    /// How long an event may keep failing while others succeed. An outage doesn't count.
    pub fn give_up_after(self, give_up_after: Duration) -> Self {
        Self { give_up_after, ..self }
    }

    /// Also gives up after this many calls, even in an outage.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// HTTP statuses to retry that would make a dead letter at once, such as 404.
    pub fn also(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        Self { also: statuses.into_iter().collect(), ..self }
    }

    /// Says what is wrong with settings that can't work.
    #[doc(hidden)]
    pub fn validate(&self) -> crate::Result<()> {
        let problem = if self.first.is_zero() {
            "the first wait must be more than zero"
        } else if self.max < self.first {
            "max must be at least as long as first"
        } else if self.attempts == Some(0) {
            "attempts must be at least 1"
        } else if self.also.iter().any(|status| !(400..500).contains(status)) {
            "also takes statuses from 400 to 499; the others are always retried"
        } else {
            return Ok(());
        };
        Err(crate::Error::invalid(problem))
    }

    pub(super) fn retries_status(&self, status: u16) -> bool {
        !(400..500).contains(&status) || self.blameless.contains(&status) || self.also.contains(&status)
    }

    /// An early probe would use up one of a fixed number of calls.
    pub(super) fn allows_early_probes(&self) -> bool {
        self.attempts.is_none()
    }

    /// `others_succeed`: another event has been delivered since this one's previous attempt.
    pub(super) fn gives_up(&self, failure: &Failure, others_succeed: bool) -> bool {
        self.attempts.is_some_and(|most| failure.attempts >= most)
            || (others_succeed && failure.counted >= self.give_up_after)
    }

    pub(super) fn backoff(&self, attempts: u32, random: &mut fastrand::Rng) -> Duration {
        let wait = self.first.saturating_mul(2u32.saturating_pow(attempts.saturating_sub(1))).min(self.max);
        (wait / 1000).saturating_mul(random.u32(750..=1250))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_within_a_quarter() {
        let mut random = fastrand::Rng::with_seed(1);
        for (attempts, seconds) in [(1, 1.0), (2, 2.0), (9, 256.0), (10, 300.0), (500, 300.0), (u32::MAX, 300.0)] {
            for _ in 0..100 {
                let ratio = Retry::default().backoff(attempts, &mut random).as_secs_f64() / seconds;
                assert!((0.75..=1.25).contains(&ratio), "attempt {attempts}: {ratio}");
            }
        }
    }

    #[test]
    fn only_statuses_that_blame_the_event_are_final() {
        let retry = Retry::default().also([404]);
        assert!([301, 307, 401, 403, 404, 408, 409, 429, 500, 503].iter().all(|&status| retry.retries_status(status)));
        assert!(![400, 405, 410, 413, 422].iter().any(|&status| retry.retries_status(status)));
    }
}
