//! Adding tolerations, and setting their timers.
//!
//! Kubernetes takes `tolerationSeconds` from the first toleration that matches a taint, so a timer only counts if it
//! is placed ahead of the others.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Toleration;
use serde_json::Value;

use crate::{
    Change, Field, Problem,
    grant::Grant,
    json::Json,
    settings::OnConflict,
    toleration::{self, NO_EXECUTE, Reach, is_default_timer, non_empty},
};

/// Retiming one entry can uncover an earlier entry of the same grant, which the next pass puts right.
const MAX_PASSES: usize = 4;

/// A toleration of a grant.
#[derive(Clone, Copy)]
struct Wanted<'g> {
    grant: &'g Grant,
    reach: Reach<'g>,
    toleration: &'g Toleration,
    sets_timer: bool,
    /// A later grant wins. Within a grant the earlier entry does, as in a pod.
    rank: (usize, std::cmp::Reverse<usize>),
}

/// A toleration in the pod's list.
#[derive(Clone, Copy)]
struct Held<'g> {
    reach: Reach<'g>,
    seconds: Option<i64>,
    /// Its index among the pod's own.
    own: Option<usize>,
    /// Kubernetes' default timer, which gives way to any grant.
    is_default: bool,
    written_for: Option<Wanted<'g>>,
}

pub(crate) fn merge(pod: &mut Json<'_>, grants: &[Grant]) -> Result<Vec<Change>, Problem> {
    let wanted = gather(grants);
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let own: Vec<Toleration> = toleration::of_pod(pod)?;
    let mut held = relevant(&own, &wanted);
    for _ in 0..MAX_PASSES {
        let displaced = wanted.iter().filter(|it| place(it, &wanted, &mut held)).count();
        if displaced == 0 {
            break;
        }
    }
    write(pod, &own, &held)
}

impl Wanted<'_> {
    fn overrules_timer_of(&self, other: &Self) -> bool {
        self.rank > other.rank
            && self.sets_timer
            && self.toleration.toleration_seconds != other.toleration.toleration_seconds
    }
}

/// Every grant's tolerations, less the timers that another overrules in full.
fn gather(grants: &[Grant]) -> Vec<Wanted<'_>> {
    let mut all = Vec::new();
    for (order, grant) in grants.iter().enumerate() {
        all.extend(grant.tolerations.iter().enumerate().map(|(index, toleration)| Wanted {
            grant,
            toleration,
            reach: Reach::of(toleration),
            sets_timer: toleration.effect.as_deref() == Some(NO_EXECUTE),
            rank: (order, std::cmp::Reverse(index)),
        }));
    }
    let is_overruled =
        |it: &Wanted<'_>| it.sets_timer && all.iter().any(|by| by.overrules_timer_of(it) && by.reach.covers(it.reach));
    all.iter().filter(|it| !is_overruled(it)).copied().collect()
}

/// The pod's tolerations that can meet a wanted one, so that the rest of a long list is not searched for each grant.
fn relevant<'g>(own: &'g [Toleration], wanted: &[Wanted<'g>]) -> Vec<Held<'g>> {
    let keys: BTreeSet<Option<&str>> = wanted.iter().map(|it| non_empty(&it.toleration.key)).collect();
    let can_meet = |key: Option<&str>| key.is_none() || keys.contains(&None) || keys.contains(&key);
    let held = |(index, toleration): (usize, &'g Toleration)| Held {
        reach: Reach::of(toleration),
        seconds: toleration.toleration_seconds,
        own: Some(index),
        is_default: is_default_timer(toleration),
        written_for: None,
    };
    own.iter().enumerate().filter(|(_, it)| can_meet(non_empty(&it.key))).map(held).collect()
}

/// Puts one toleration in its place. Returns whether that displaced a timer.
fn place<'g>(wanted: &Wanted<'g>, all: &[Wanted<'g>], held: &mut Vec<Held<'g>>) -> bool {
    let seconds = wanted.toleration.toleration_seconds;
    let new = Held { reach: wanted.reach, seconds, own: None, is_default: false, written_for: Some(*wanted) };
    match timer_to_displace(wanted, all, held) {
        Some(index) if held[index].reach == wanted.reach => held[index] = Held { own: held[index].own, ..new },
        Some(index) => held.insert(index, new),
        None => {
            if !held.iter().any(|it| it.reach.covers(wanted.reach)) {
                held.push(new);
            }
            return false;
        }
    }
    true
}

fn timer_to_displace(wanted: &Wanted<'_>, all: &[Wanted<'_>], held: &[Held<'_>]) -> Option<usize> {
    if !wanted.sets_timer {
        return None;
    }
    // An entry that a stronger grant decides is not this one's to move, or the two would swap on every pass.
    let overlaps = |reach: &Reach<'_>| reach.overlap(wanted.reach).is_some();
    let stronger: BTreeSet<Reach<'_>> =
        all.iter().filter(|by| by.overrules_timer_of(wanted)).map(|by| by.reach).filter(overlaps).collect();
    let index = held.iter().position(|it| overlaps(&it.reach) && !stronger.contains(&it.reach))?;
    let first = &held[index];
    let gives_way = first.is_default
        || wanted.grant.on_conflict == OnConflict::Override
        || first.written_for.is_some_and(|other| other.rank < wanted.rank);
    (first.seconds != wanted.toleration.toleration_seconds && gives_way).then_some(index)
}

fn write(pod: &mut Json<'_>, own: &[Toleration], held: &[Held<'_>]) -> Result<Vec<Change>, Problem> {
    let path = Field::Tolerations.path();
    let mut list = pod.get_items(path)?;
    let mut changes = Vec::new();
    // From the back, so that an insertion shifts no index that is still needed.
    let mut next_own = list.len();
    for entry in held.iter().rev() {
        next_own = entry.own.unwrap_or(next_own);
        let Some(wanted) = entry.written_for else { continue };
        let was = match entry.own {
            Some(index) if own[index].toleration_seconds == entry.seconds => continue,
            Some(index) => {
                let was: Value = list[index].parse()?;
                match entry.seconds {
                    Some(seconds) => list[index].set(&["tolerationSeconds"], Json::of(seconds))?,
                    None => list[index].remove(&["tolerationSeconds"])?,
                }
                Some(was)
            }
            None => {
                list.insert(next_own, Json::of(wanted.toleration));
                None
            }
        };
        let by = vec![wanted.grant.source.clone()];
        changes.push(Change { by, field: Field::Tolerations, value: list[next_own].parse()?, was });
    }
    if !changes.is_empty() {
        toleration::check_count(list.len())?;
        pod.set(path, Json::list(list))?;
    }
    changes.reverse();
    Ok(changes)
}
