//! Choosing the canary's nodes, and timing its soak.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_api::rollout::{Canary, CanaryProgress, ValidationMode};
use berth_rules::selector::selects;
use jiff::Timestamp;

use super::survey::{Health, Slot, Survey};
use crate::runtime::Clock;

/// Where a canary stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    TooFewNodes {
        found: usize,
        wanted: usize,
    },
    /// Not all of its pods are available.
    Starting,
    Soaking,
    /// The soak is over, and a restart was too recent.
    Quieting,
    AwaitingApproval,
    Passed,
}

/// Brings `progress` up to date. `last_restart` is the revision's latest.
pub fn advance(
    canary: &Canary,
    progress: &mut CanaryProgress,
    survey: &Survey<'_>,
    last_restart: Option<Timestamp>,
    clock: &Clock,
) -> Trial {
    // Zero canaries never pass.
    let wanted = canary.replicas.of(survey.open().count()).max(1);
    let slots = choose(canary, &progress.nodes, survey, wanted);
    let nodes: Vec<String> = slots.iter().map(|slot| slot.node.name.clone()).collect();
    let is_serving = slots.len() == wanted && slots.iter().all(|slot| slot.is_done());
    let last_ready_at = slots.iter().filter_map(|slot| slot.pod?.ready_since).max().filter(|_| is_serving);
    let is_unbroken = last_ready_at == progress.last_ready_at && nodes.iter().all(|it| progress.nodes.contains(it));
    let soaking_since = is_serving.then(|| progress.soaking_since.filter(|_| is_unbroken).unwrap_or(clock.now()));
    *progress = CanaryProgress { nodes, soaking_since, last_ready_at };

    match soaking_since {
        None if slots.len() < wanted => Trial::TooFewNodes { found: slots.len(), wanted },
        None => Trial::Starting,
        Some(_) if canary.validation_mode == ValidationMode::Manual => Trial::AwaitingApproval,
        Some(since) if !clock.has_passed(since, canary.soak().0) => Trial::Soaking,
        Some(_) if last_restart.is_some_and(|time| !clock.has_passed(time, canary.quiet().0)) => Trial::Quieting,
        Some(_) => Trial::Passed,
    }
}

/// Keeps the nodes of `earlier` that still qualify, and fills up with those that expose the least.
fn choose<'s, 'v>(canary: &Canary, earlier: &[String], survey: &'s Survey<'v>, wanted: usize) -> Vec<&'s Slot<'v>> {
    let qualifies = |slot: &&Slot<'_>| canary.node_selector.as_ref().is_none_or(|it| selects(it, &slot.node.labels));
    let mut candidates: Vec<&Slot<'v>> = survey.open().filter(qualifies).collect();
    let is_kept = |slot: &Slot<'_>| earlier.binary_search(&slot.node.name).is_ok();
    candidates.sort_by_cached_key(|slot| {
        let preferred = (is_kept(slot), slot.is_current, slot.hold.is_some(), slot.health <= Health::Unready);
        (Reverse(preferred), slot.pod.map(|pod| pod.restarts))
    });

    // Each value of the anti-affinity labels takes its turn, so none gets a second node before all have a first.
    let mut taken: BTreeMap<Vec<Option<&String>>, usize> = BTreeMap::new();
    let mut turns: Vec<(bool, usize, &Slot<'v>)> = Vec::with_capacity(candidates.len());
    for slot in candidates {
        let turn = taken.entry(canary.node_anti_affinity_keys.iter().map(|key| slot.node.labels.get(key)).collect());
        turns.push((!is_kept(slot), *turn.and_modify(|count| *count += 1).or_default(), slot));
    }
    turns.sort_by_key(|(is_new, turn, _)| (*is_new, *turn));
    let mut chosen: Vec<&Slot<'v>> = turns.into_iter().take(wanted).map(|(.., slot)| slot).collect();
    chosen.sort_by_key(|slot| &slot.node.name);
    chosen
}
