//! Time, as an argument to a plan.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

/// One instant. It remembers the earliest deadline that it was asked about and has not reached, so a plan sets its
/// own timer by asking.
#[derive(Debug)]
pub struct Clock {
    now: Timestamp,
    alarm: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, alarm: Cell::new(None) }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether more than `wait` has gone by since `start`. No wait is always over, whatever the clocks' skew.
    pub fn has_passed(&self, start: Timestamp, wait: Duration) -> bool {
        let deadline = start.saturating_add(wait).unwrap_or(Timestamp::MAX);
        let passed = wait.is_zero() || deadline < self.now;
        if !passed && self.alarm.get().is_none_or(|alarm| deadline < alarm) {
            self.alarm.set(Some(deadline));
        }
        passed
    }

    /// How long ago `start` was, or zero if it is yet to come.
    pub fn since(&self, start: Timestamp) -> Duration {
        self.now.duration_since(start).try_into().unwrap_or_default()
    }

    /// The earliest deadline that is yet to pass.
    pub fn alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }
}
