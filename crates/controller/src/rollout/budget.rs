//! Which pods may be deleted now. The invariant is kept here.

use std::time::Duration;

use berth_api::rollout::{RollingUpdate, Rollout};

use super::survey::{Health, Hold, Slot, Standing, Survey};
use crate::runtime::Clock;

/// `maxUnavailable`, and what counts against it.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limit: usize,
    /// Nodes without an available pod, excused ones aside.
    pub down: usize,
    /// Those of them that are dead.
    pub dead: usize,
}

impl Budget {
    pub fn of(survey: &Survey<'_>, rolling: &RollingUpdate, rollout: &Rollout) -> Self {
        let nodes = survey.desired().count();
        let dead = survey.slots.iter().filter(|slot| slot.standing == Standing::Dead);
        let excusable = dead.clone().filter(|slot| !was_touched(slot, rollout)).count();
        let excused = excusable.min(rolling.max_pod_scheduler_failure.of(nodes));
        let down = survey.slots.iter().filter(|slot| slot.is_down()).count();
        Self { limit: rolling.max_unavailable.of(nodes), down: down - excused, dead: dead.count() - excused }
    }

    /// Pays for the deletion of a slot's pod, if that is allowed. A pod that is not Ready serves nobody, so it is free.
    fn spend(&mut self, slot: &Slot<'_>) -> bool {
        let after = self.down + usize::from(!slot.is_down());
        let is_allowed = slot.health == Health::Unready || after <= self.limit;
        if is_allowed {
            self.down = after;
        }
        is_allowed
    }
}

/// Whether this revision has run on the node, or was sent to it. If such a node dies, the revision may be the cause.
pub fn was_touched(slot: &Slot<'_>, rollout: &Rollout) -> bool {
    let is_new =
        slot.pod.is_some_and(|pod| pod.is_started && pod.created.as_second() >= rollout.started_at.as_second());
    slot.hold == Some(Hold::InFlight) || (slot.is_current && is_new)
}

/// How many replacements may be in flight. A canary is its own slow start.
pub fn allowance(survey: &Survey<'_>, rolling: &RollingUpdate, rollout: &Rollout, clock: &Clock) -> usize {
    let ceiling = rolling.max_parallel_pod_creation.get() as usize;
    let interval = rolling.slow_start_interval_duration.0;
    let Some(start) = rollout.active_since.filter(|_| !interval.is_zero()) else { return ceiling };
    let steps = 1 + u32::try_from(clock.since(start).as_nanos() / interval.as_nanos()).unwrap_or(u32::MAX - 1);
    let allowed = (steps as usize).saturating_mul(rolling.slow_start_additive_increase.of(survey.desired().count()));
    if allowed < ceiling.min(survey.slots.len()) {
        clock.has_passed(start, interval.checked_mul(steps).unwrap_or(Duration::MAX));
    }
    allowed.min(ceiling)
}

/// The slots whose pods to delete. `in_scope` says which nodes the rollout has reached.
pub fn victims<'s, 'v>(
    survey: &'s Survey<'v>,
    budget: Budget,
    allowance: usize,
    in_scope: impl Fn(&Slot<'v>) -> bool,
) -> Vec<&'s Slot<'v>> {
    let is_wanted = |slot: &&Slot<'v>| slot.is_outdated() && in_scope(slot);
    let pending = survey.open().filter(|slot| slot.hold == Some(Hold::Pending));

    // Deletions that were reserved and not made come first.
    let mut left = budget;
    let mut victims: Vec<&Slot<'v>> = pending.clone().filter(is_wanted).filter(|slot| left.spend(slot)).collect();

    // An earlier leader may yet carry out any of them, so new ones must fit beside them all.
    let mut left = Budget { down: budget.down + pending.clone().filter(|slot| !slot.is_down()).count(), ..budget };
    let room = allowance.saturating_sub(survey.open().filter(|slot| slot.hold.is_some()).count());
    let mut fresh: Vec<&Slot<'v>> = survey.open().filter(|slot| slot.hold.is_none()).filter(is_wanted).collect();
    fresh.sort_by_key(|slot| slot.health);
    victims.extend(fresh.into_iter().filter(|slot| left.spend(slot)).take(room));

    // Out of scope, a leftover reservation or a broken pod can hold the whole budget. Clear one at a time.
    let is_starved = victims.is_empty()
        && survey.open().any(|slot| is_wanted(&slot))
        && survey.open().all(|slot| slot.hold != Some(Hold::InFlight));
    if is_starved {
        let broken = survey.open().filter(|slot| slot.is_outdated() && slot.health == Health::Unready);
        victims.extend(pending.chain(broken).find(|slot| { budget }.spend(slot)));
    }
    victims
}
