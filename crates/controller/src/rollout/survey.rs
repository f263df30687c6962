//! The state of each node: its pod, that pod's health, and what the gate has done there.

use std::collections::HashMap;

use berth_api::rollout::Reservation;
use berth_rules::{
    fit::{Node, Obstacle},
    toleration::NODE_DOWN_KEYS,
};

use super::{
    history::History,
    view::{DaemonSet, Pod, View},
};
use crate::runtime::Clock;

/// Whether a deleted pod would be replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Open,
    /// The node should run a pod, and is not Ready.
    Dead,
    /// The node may keep its pod, and would get no new one.
    Closed,
}

/// From the cheapest to replace to the dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// No pod, or a terminating one.
    Vacant,
    Unready,
    /// Ready, but not yet for `minReadySeconds`.
    Warming,
    Available,
}

/// How far a reservation has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// The pod is still there, and any leader, past or present, may delete it at any moment.
    Pending,
    /// The pod has been deleted, and its replacement is not available yet.
    InFlight,
}

#[derive(Clone, Copy, Debug)]
pub struct Slot<'v> {
    pub node: &'v Node,
    pub standing: Standing,
    pub pod: Option<&'v Pod>,
    pub health: Health,
    /// Whether the pod is of the current revision, and not terminating.
    pub is_current: bool,
    pub hold: Option<Hold>,
}

impl Slot<'_> {
    pub fn is_outdated(&self) -> bool {
        self.health != Health::Vacant && !self.is_current
    }

    pub fn is_done(&self) -> bool {
        self.is_current && self.health == Health::Available
    }

    /// Whether it counts against `maxUnavailable`, excuses aside.
    pub fn is_down(&self) -> bool {
        match self.standing {
            Standing::Open => self.health != Health::Available,
            // Its pod's status is as old as its kubelet's last word.
            Standing::Dead => true,
            // The release itself may be why the node was tainted.
            Standing::Closed => self.is_current && self.health != Health::Available,
        }
    }
}

pub struct Survey<'v> {
    /// By node name.
    pub slots: Vec<Slot<'v>>,
    /// The reservations that still hold.
    pub reservations: Vec<Reservation>,
}

impl<'v> Survey<'v> {
    pub fn of(view: &View<'v>, daemon_set: &DaemonSet, history: &History<'_>, clock: &Clock) -> Self {
        let pods = pods_by_node(view, daemon_set);
        let mut reserved: HashMap<&str, &Reservation> =
            view.status.reservations.iter().map(|it| (&*it.node, it)).collect();
        let mut survey = Self { slots: Vec::new(), reservations: Vec::new() };
        for node in view.nodes {
            let (pod, reservation) = (pods.get(&*node.name).copied(), reserved.remove(&*node.name));
            let fits = daemon_set.demand.fits(node);
            let standing = standing(node, fits, daemon_set);
            if !fits && pod.is_none() && (reservation.is_none() || standing == Standing::Closed) {
                continue;
            }
            let health = health(pod, view, daemon_set, clock);
            let is_current = health != Health::Vacant && pod.is_some_and(|pod| history.is_current(&pod.revision));
            let mut slot = Slot { node, standing, pod, health, is_current, hold: None };
            slot.hold = reservation.and_then(|reservation| hold(reservation, &slot, history));
            survey.reservations.extend(reservation.filter(|_| slot.hold.is_some()).cloned());
            survey.slots.push(slot);
        }
        let on_unknown_nodes = reserved.into_values().filter(|it| is_pending(it, pods.get(&*it.node).copied()));
        survey.reservations.extend(on_unknown_nodes.cloned());
        survey.reservations.sort_by(|a, b| a.node.cmp(&b.node));
        survey
    }

    pub fn open(&self) -> impl Iterator<Item = &Slot<'v>> + Clone {
        self.slots.iter().filter(|slot| slot.standing == Standing::Open)
    }

    /// The slots that should have a pod.
    pub fn desired(&self) -> impl Iterator<Item = &Slot<'v>> + Clone {
        self.slots.iter().filter(|slot| slot.standing != Standing::Closed)
    }
}

/// Of several pods on one node, the DaemonSet controller keeps the oldest that is not terminating.
fn pods_by_node<'v>(view: &View<'v>, daemon_set: &DaemonSet) -> HashMap<&'v str, &'v Pod> {
    let rank = |pod: &'v Pod| (pod.is_terminating, pod.created, &pod.identity.key.name);
    let mut pods = HashMap::with_capacity(view.fleet.pods.len());
    for pod in view.fleet.pods.iter().filter(|pod| pod.owner == daemon_set.identity.uid) {
        let kept = pods.entry(&*pod.node).or_insert(&**pod);
        *kept = std::cmp::min_by_key(*kept, &**pod, |pod| rank(pod));
    }
    pods
}

fn standing(node: &Node, fits: bool, daemon_set: &DaemonSet) -> Standing {
    let marks_death =
        |obstacle: Obstacle<'_>| matches!(obstacle, Obstacle::Taint(taint) if NODE_DOWN_KEYS.contains(&&*taint.key));
    // A node that has just come back is Ready a moment before it loses the taint.
    match (fits, node.ready) {
        _ if node.deleting => Standing::Closed,
        (true, true) => Standing::Open,
        _ if daemon_set.demand.obstacles(node).all(marks_death) => Standing::Dead,
        _ => Standing::Closed,
    }
}

fn health(pod: Option<&Pod>, view: &View<'_>, daemon_set: &DaemonSet, clock: &Clock) -> Health {
    let Some(pod) = pod.filter(|pod| !pod.is_terminating) else { return Health::Vacant };
    let Some(claimed) = pod.ready_since else { return Health::Unready };
    let since = view.witnessed.get(&pod.identity.uid).map_or(claimed, |seen| claimed.max(*seen));
    if clock.has_passed(since, daemon_set.min_ready) { Health::Available } else { Health::Warming }
}

/// A deletion names the pod's version, so once that has changed no leader can carry it out.
fn is_pending(reservation: &Reservation, pod: Option<&Pod>) -> bool {
    pod.is_some_and(|pod| {
        (&pod.identity.uid, &pod.identity.version) == (&reservation.uid, &reservation.resource_version)
    })
}

/// Time alone never ends a reservation.
fn hold(reservation: &Reservation, slot: &Slot<'_>, history: &History<'_>) -> Option<Hold> {
    if is_pending(reservation, slot.pod) {
        return Some(Hold::Pending);
    }
    let has_survived = slot.pod.is_some_and(|pod| pod.identity.uid == reservation.uid && !pod.is_terminating);
    // A node that an earlier release killed may be excused, so that the fix can go out.
    let died_earlier = slot.standing == Standing::Dead && !history.is_current(&reservation.revision);
    let is_settled = slot.is_outdated() || (slot.is_done() && slot.standing != Standing::Dead);
    (!has_survived && !died_earlier && !is_settled).then_some(Hold::InFlight)
}
