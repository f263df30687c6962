//! Prometheus metrics.

use std::time::Duration;

use berth_api::loops::Loop;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::Failure;

/// What a write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Rescue,
    Place,
    Stamp,
    Delete,
    Revert,
    Disown,
    Acknowledge,
    Report,
    Record,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rescue => "rescue",
            Self::Place => "place",
            Self::Stamp => "stamp",
            Self::Delete => "delete",
            Self::Revert => "revert",
            Self::Disown => "disown",
            Self::Acknowledge => "acknowledge",
            Self::Report => "report",
            Self::Record => "record",
        }
    }

    /// A revert has a manager of its own, so that its claim on the template can be found and removed.
    pub fn field_manager(self) -> &'static str {
        if self == Self::Revert { "berth-revert" } else { "berth-controller" }
    }
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    writes: Family<Labels<2>, Counter>,
    pub(super) leader: Gauge,
    pub gate_phases: Family<[(&'static str, String); 3], Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("berth"),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            writes: Family::default(),
            leader: Gauge::default(),
            gate_phases: Family::default(),
        };
        it.registry.register("reconciles", "Reconciles, by loop and outcome", it.reconciles.clone());
        it.registry.register("reconcile_duration_seconds", "How long reconciles take", it.durations.clone());
        it.registry.register("writes", "Writes to the API server, by action and outcome", it.writes.clone());
        it.registry.register("leader", "1 while this replica acts", it.leader.clone());
        it.registry.register("rollout_gate_phase", "1 for the phase that a gate is in", it.gate_phases.clone());
        it
    }

    pub(super) fn reconciled(&self, job: Loop, failure: Option<&Failure>, took: Duration) {
        self.reconciles.get_or_create(&[("loop", job.name()), outcome(failure)]).inc();
        self.durations.get_or_create(&[("loop", job.name())]).observe(took.as_secs_f64());
    }

    pub(super) fn wrote(&self, action: Action, failure: Option<&Failure>) {
        self.writes.get_or_create(&[("action", action.name()), outcome(failure)]).inc();
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}

fn outcome(failure: Option<&Failure>) -> (&'static str, &'static str) {
    ("outcome", failure.map_or("ok", |failure| failure.cause.name()))
}
