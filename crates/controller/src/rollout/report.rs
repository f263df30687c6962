//! Saying where a rollout stands, and what it is waiting for.

use std::time::Duration;

use berth_api::{
    condition::{Finding, READY},
    rollout::{Canary, Order, Phase, Place, Rollout, RolloutGateSpec},
};

use super::{
    budget::Budget,
    canary::Trial,
    plan::Plan,
    survey::{Health, Slot, Standing, Survey},
    view::{DaemonSet, View},
};
use crate::runtime::{Clock, Notice};

/// A rollout that has waited this long for one pod, beyond `minReadySeconds`, is Blocked.
const PATIENCE: Duration = Duration::from_mins(10);
const SKIPPED_LISTED: usize = 20;

pub struct Situation<'s> {
    pub spec: &'s RolloutGateSpec,
    pub daemon_set: &'s DaemonSet,
    pub survey: &'s Survey<'s>,
    pub rollout: &'s Rollout,
    pub budget: Budget,
    pub trial: Option<Trial>,
}

/// A phase, a CamelCase reason and a message. Messages hold no countdown, which would be a write each second.
type Summary = (Phase, &'static str, String);

/// Reports a gate that cannot start. Its memory is kept for when it can.
pub fn blocked(mut plan: Plan, obstacle: Finding, view: &View<'_>, clock: &Clock) -> Plan {
    plan.status.blocking = None;
    record(&mut plan, (Phase::Blocked, obstacle.reason, obstacle.message), view, clock);
    plan
}

impl Situation<'_> {
    pub fn report(&self, plan: &mut Plan, view: &View<'_>, clock: &Clock) {
        let count = |holds: fn(&Slot<'_>) -> bool| self.survey.desired().filter(|slot| holds(slot)).count();
        let skipped = self.survey.slots.iter().filter(|slot| slot.standing != Standing::Open && slot.is_outdated());
        let status = &mut plan.status;
        status.desired = count(|_| true);
        status.updated = count(|slot| slot.is_current);
        status.updated_available = count(|slot| slot.is_done() && !slot.is_down());
        status.unavailable = count(|slot| slot.is_down());
        status.skipped = skipped.clone().count();
        status.skipped_pods = skipped.take(SKIPPED_LISTED).map(|slot| self.place(slot)).collect();
        status.blocking = self.culprit().map(|slot| self.place(slot));

        let summary = self.halt(plan).unwrap_or_else(|| self.progress(plan, clock));
        plan.status.blocking.take_if(|_| summary.0 == Phase::Complete);
        record(plan, summary, view, clock);
    }

    /// The unavailable node that a person should look at first.
    fn culprit(&self) -> Option<&Slot<'_>> {
        let counts = |slot: &&Slot<'_>| slot.is_down() && (slot.standing != Standing::Dead || self.budget.dead > 0);
        let is_starved = self.budget.dead >= self.budget.limit;
        self.survey.slots.iter().filter(counts).min_by_key(|slot| {
            let is_dead = slot.standing == Standing::Dead;
            (is_dead != is_starved, !slot.is_current, slot.health == Health::Warming, slot.pod.map(|pod| pod.created))
        })
    }

    fn place(&self, slot: &Slot<'_>) -> Place {
        let reason = match (slot.standing, slot.pod, slot.health) {
            (Standing::Dead, ..) => "the node is not Ready".to_owned(),
            (Standing::Closed, ..) if !slot.is_current => {
                let obstacle = self.daemon_set.demand.obstacles(slot.node).next().map(|it| it.to_string());
                format!("the node {}, so no replacement would come", obstacle.as_deref().unwrap_or("is being deleted"))
            }
            (_, None, _) => "the node has no pod yet".to_owned(),
            (.., Health::Vacant) => "the pod is terminating".to_owned(),
            (.., Health::Warming) => "the pod has not been Ready for minReadySeconds yet".to_owned(),
            (_, Some(pod), _) => {
                format!("the pod is not Ready{}", pod.waiting.first().map(|it| format!(" ({it})")).unwrap_or_default())
            }
        };
        Place { node: slot.node.name.clone(), pod: slot.pod.map(|pod| pod.identity.key.name.clone()), reason }
    }

    /// Why nothing will be deleted, if that is so.
    fn halt(&self, plan: &Plan) -> Option<Summary> {
        let (status, revision) = (&plan.status, plan.status.revision.as_deref().unwrap_or_default());
        if let Some(why) = &self.rollout.failure {
            let next =
                if plan.revert.is_some() { "Restoring the last good template" } else { "Change the template to go on" };
            return Some((Phase::Failed, "RevisionFailed", format!("revision {revision} failed: {why}. {next}")));
        }
        if self.rollout.finished && !self.survey.open().any(Slot::is_outdated) {
            let mut message = format!("revision {revision} is rolled out");
            message.extend(
                self.rollout.reverted_from.iter().map(|failed| format!(", in place of {failed}, which failed")),
            );
            message.extend((status.skipped > 0).then(|| format!("; outdated pods left alone: {}", status.skipped)));
            return Some((Phase::Complete, "RolledOut", message));
        }
        if let Some(why) = &self.rollout.auto_pause {
            let message = format!(
                "{why}. Change the template, or annotate the gate with {}={revision}",
                Order::Resume.annotation()
            );
            return Some((Phase::Paused, "AutoPaused", message));
        }
        self.spec.paused.then(|| (Phase::Paused, "Paused", "spec.paused is set".to_owned()))
    }

    fn progress(&self, plan: &Plan, clock: &Clock) -> Summary {
        let (status, Budget { limit, dead, .. }) = (&plan.status, self.budget);
        if let Some(summary) =
            self.trial.zip(self.spec.strategy.canary.as_ref()).and_then(|(trial, canary)| soak(trial, canary, plan))
        {
            return summary;
        }
        let (phase, reason, mut message) = match self.trial {
            Some(_) => (Phase::Canary, "CanaryStarting", "starting the canary".to_owned()),
            None => (Phase::Progressing, "Replacing", "replacing outdated pods".to_owned()),
        };
        let Some(Place { node, reason: matter, .. }) = status.blocking.as_ref().filter(|_| plan.deletions.is_empty())
        else {
            return (phase, reason, message);
        };
        message += &format!("; waiting for node {node}: {matter}");

        if dead >= limit && self.survey.open().any(Slot::is_outdated) {
            let fix = "Repair or delete them, or raise maxPodSchedulerFailure if they were dead before this revision";
            return (Phase::Blocked, "DeadNodes", format!("{message}. Dead nodes use up maxUnavailable. {fix}"));
        }
        let last_move = [self.rollout.last_batch_at, self.rollout.active_since].into_iter().flatten().max();
        if clock.has_passed(last_move.unwrap_or(self.rollout.started_at), PATIENCE + self.daemon_set.min_ready) {
            return (Phase::Blocked, "NoProgress", message);
        }
        (phase, reason, message)
    }
}

fn soak(trial: Trial, canary: &Canary, plan: &Plan) -> Option<Summary> {
    let (reason, waiting_for) = match trial {
        Trial::Starting | Trial::Passed => return None,
        Trial::TooFewNodes { found, wanted } => {
            let fix = "lower canary.replicas, or widen canary.nodeSelector";
            return Some((
                Phase::Blocked,
                "TooFewCanaryNodes",
                format!("the canary needs {wanted} nodes and has {found}: {fix}"),
            ));
        }
        Trial::Soaking => ("CanarySoaking", format!("it to stay so for {}", canary.soak())),
        Trial::Quieting => ("CanarySoaking", format!("{} without a restart", canary.quiet())),
        Trial::AwaitingApproval => {
            let revision = plan.status.revision.as_deref().unwrap_or_default();
            ("AwaitingPromotion", format!("the annotation {}={revision}", Order::Promote.annotation()))
        }
    };
    Some((Phase::Canary, reason, format!("the canary is available; waiting for {waiting_for}")))
}

fn record(plan: &mut Plan, (phase, reason, message): Summary, view: &View<'_>, clock: &Clock) {
    let is_stalled = matches!(phase, Phase::Failed | Phase::Blocked);
    let is_moving = matches!(phase, Phase::Canary | Phase::Progressing);
    let conditions = [(READY, phase == Phase::Complete), ("Reconciling", is_moving), ("Stalled", is_stalled)].map(
        |(type_, holds)| {
            Finding { holds, reason, message: message.clone() }.dated(
                type_,
                &view.status.conditions,
                view.generation,
                clock.now(),
            )
        },
    );
    if view.status.phase != Some(phase) {
        let is_warning = is_stalled || reason == "AutoPaused";
        plan.notices.push(Notice { is_warning, reason: phase.name(), note: message.clone() });
    }
    let status = &mut plan.status;
    (status.phase, status.message, status.conditions) = (Some(phase), message, conditions.into());
    status.observed_generation = Some(view.generation);
    status.daemon_set_generation = view.fleet.daemon_set.as_ref().map(|daemon_set| daemon_set.generation);
}
