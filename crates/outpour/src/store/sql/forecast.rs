//! Guesses from one read of the log how many rows will fill the next.
//!
//! A database that has to add up weights as it reads spends nearly twice as much on a row. While events are of about one size,
//! a count of rows and a bound on each do as well.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::store::log::largest_payload;

/// How many times the mean an event may weigh and still count as of one size with the rest.
const SPREAD: usize = 8;

/// The mean weight in the last read that had events, or zero if they differed too much.
#[derive(Default)]
pub(super) struct Forecast(AtomicUsize);

#[derive(Clone, Copy)]
pub(super) struct Guess {
    pub rows: usize,
    /// A larger payload shows that the guess was wrong.
    pub largest: usize,
}

impl Forecast {
    pub fn guess(&self, weight: usize) -> Option<Guess> {
        let mean = Some(self.0.load(Relaxed)).filter(|&mean| mean > 0)?;
        Some(Guess { rows: weight.div_ceil(mean), largest: largest_payload(weight.min(SPREAD * mean)) })
    }

    pub fn learn(&self, weights: impl ExactSizeIterator<Item = usize>) {
        let count = weights.len();
        let (total, heaviest) = weights.fold((0, 0), |(total, heaviest), it| (total + it, it.max(heaviest)));
        if let Some(mean) = total.checked_div(count) {
            self.0.store(if heaviest <= largest_payload(SPREAD * mean) { mean } else { 0 }, Relaxed);
        }
    }

    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}
