//! One step of a rollout.

use berth_api::rollout::{OnFailure, Order, Reservation, Rollout, RolloutGateSpec, RolloutGateStatus};
use berth_rules::printable;

use super::{
    budget::{self, Budget},
    canary::{self, Trial},
    check,
    history::History,
    probation::Conduct,
    report::{self, Situation},
    survey::{Hold, Slot, Survey},
    view::View,
};
use crate::runtime::{Clock, Notice};

/// What to do. The status must be stored first, and only over the version that the plan was made from.
#[derive(Debug, Default)]
pub struct Plan {
    pub status: RolloutGateStatus,
    /// Pods to delete. The status reserves each.
    pub deletions: Vec<Reservation>,
    /// A pod template to restore, as JSON.
    pub revert: Option<String>,
    /// Annotations to remove.
    pub spent_orders: Vec<Order>,
    pub notices: Vec<Notice>,
}

impl Plan {
    /// Whether it does more than refresh the report in `before`. Such a plan must come from live reads.
    pub fn is_decisive(&self, before: &RolloutGateStatus) -> bool {
        fn memory(it: &RolloutGateStatus) -> impl PartialEq {
            let subject = (it.observed_generation, it.daemon_set_generation, &it.revision);
            (subject, it.phase, &it.rollout, &it.reservations, &it.last_good, &it.failed_revisions)
        }
        let acts = !self.deletions.is_empty() || self.revert.is_some() || !self.spent_orders.is_empty();
        acts || memory(&self.status) != memory(before)
    }
}

/// Plans the next step.
pub fn plan(view: &View<'_>, clock: &Clock) -> Plan {
    let plan = Plan { status: view.status.clone(), ..Plan::default() };
    let (spec, daemon_set) = match check::preconditions(view) {
        Ok(found) => found,
        Err(obstacle) => return report::blocked(plan, obstacle, view, clock),
    };
    let Some(history) = History::of(daemon_set, view.fleet) else { return plan };
    let survey = Survey::of(view, daemon_set, &history, clock);
    let mut step = Step { spec, history: &history, survey: &survey, clock, rollout: Rollout::default(), plan };

    step.resume_or_start();
    step.obey(view);
    let trial = step.judge();
    let budget = Budget::of(&survey, &spec.strategy.rolling_update, &step.rollout);
    step.replace_pods(budget, trial);
    step.conclude();

    let Step { mut plan, rollout, .. } = step;
    let situation = Situation { spec, daemon_set, survey: &survey, rollout: &rollout, budget, trial };
    situation.report(&mut plan, view, clock);
    plan.status.rollout = Some(rollout);
    plan
}

struct Step<'s> {
    spec: &'s RolloutGateSpec,
    history: &'s History<'s>,
    survey: &'s Survey<'s>,
    clock: &'s Clock,
    rollout: Rollout,
    plan: Plan,
}

impl Step<'_> {
    fn resume_or_start(&mut self) {
        let status = &mut self.plan.status;
        status.reservations.clone_from(&self.survey.reservations);
        self.rollout = self.history.ongoing(status).unwrap_or_else(|| {
            self.plan
                .notices
                .push(Notice::normal("NewRevision", format!("saw revision {}", self.history.current.hash)));
            self.history.start(self.spec, status, self.survey, self.clock.now())
        });
    }

    fn obey(&mut self, view: &View<'_>) {
        for order in Order::ALL {
            let (name, hash) = (order.annotation(), &self.history.current.hash);
            let Some(value) = view.annotations.get(name) else { continue };
            self.plan.spent_orders.push(order);
            self.plan.status.rollout = Some(self.rollout.clone());
            let mismatch =
                (value.trim() != hash).then(|| format!("it names {}, and the revision is {hash}", printable(value)));
            if let Some(objection) = mismatch.as_deref().or(order.objection(&self.plan.status)) {
                self.plan.notices.push(Notice::warning("OrderIgnored", format!("ignored {name}: {objection}")));
                continue;
            }
            self.plan.notices.push(Notice::normal("OrderObeyed", format!("obeyed {name} for revision {hash}")));
            if order == Order::Abort {
                self.fail("it was aborted".to_owned());
                continue;
            }
            // Whoever promotes a paused canary has seen why it paused.
            self.rollout.resumed |= self.rollout.auto_pause.take().is_some();
            self.rollout.canary.take_if(|_| order == Order::Promote);
        }
    }

    fn fail(&mut self, why: String) {
        (self.rollout.failure, self.rollout.revertible) = (Some(why), true);
        self.history.remember_failure(&mut self.plan.status);
    }

    fn is_paused(&self) -> bool {
        self.spec.paused || self.rollout.auto_pause.is_some()
    }

    /// Applies the canary's limits and clock. Returns where the canary stands, if it is still running.
    fn judge(&mut self) -> Option<Trial> {
        let Some(canary) = &self.spec.strategy.canary else {
            self.rollout.canary = None;
            return None;
        };
        if !self.rollout.on_probation || self.rollout.failure.is_some() {
            return None;
        }
        let conduct = Conduct::of(self.survey, &mut self.rollout);
        if let Some(why) = conduct.failure(canary, &self.rollout, self.clock) {
            self.fail(why);
            return None;
        }
        if !self.rollout.resumed && self.rollout.auto_pause.is_none() {
            self.rollout.auto_pause = conduct.pause(canary, &self.rollout, self.clock);
        }
        let trial =
            canary::advance(canary, self.rollout.canary.as_mut()?, self.survey, conduct.last_restart, self.clock);
        if trial == Trial::Passed && !self.is_paused() {
            self.rollout.canary = None;
            return None;
        }
        Some(trial)
    }

    fn replace_pods(&mut self, budget: Budget, trial: Option<Trial>) {
        let is_halted =
            self.is_paused() || self.rollout.failure.is_some() || matches!(trial, Some(Trial::TooFewNodes { .. }));
        let (strategy, rollout, now) = (&self.spec.strategy, &mut self.rollout, self.clock.now());
        let has_work = self.survey.open().any(Slot::is_outdated);
        let is_active = !is_halted && rollout.canary.is_none() && (has_work || !rollout.finished);
        rollout.active_since = is_active.then(|| rollout.active_since.unwrap_or(now));
        let gap = strategy.reconcile_frequency.zip(rollout.last_batch_at);
        if is_halted || gap.is_some_and(|(gap, last)| has_work && !self.clock.has_passed(last, gap.0)) {
            return;
        }

        let allowance = budget::allowance(self.survey, &strategy.rolling_update, rollout, self.clock);
        let in_scope =
            |slot: &Slot<'_>| rollout.canary.as_ref().is_none_or(|it| it.nodes.binary_search(&slot.node.name).is_ok());
        let (victims, reservations) =
            (budget::victims(self.survey, budget, allowance, in_scope), &mut self.plan.status.reservations);
        for (slot, pod) in victims.into_iter().filter_map(|slot| Some((slot, slot.pod?))) {
            let reservation = Reservation {
                node: pod.node.clone(),
                pod: pod.identity.key.name.clone(),
                uid: pod.identity.uid.clone(),
                resource_version: pod.identity.version.clone(),
                revision: self.history.current.hash.clone(),
            };
            match reservations.binary_search_by_key(&&pod.node, |it| &it.node) {
                Ok(index) => reservations[index] = reservation.clone(),
                Err(index) => reservations.insert(index, reservation.clone()),
            }
            if slot.hold != Some(Hold::Pending) {
                rollout.last_batch_at = Some(now);
            }
            self.plan.deletions.push(reservation);
        }
    }

    fn conclude(&mut self) {
        let (rollout, status) = (&mut self.rollout, &mut self.plan.status);
        if rollout.failure.is_some() {
            let may_revert = self.spec.on_failure == OnFailure::Revert && rollout.revertible;
            self.plan.revert = self.history.refuge(status).filter(|_| may_revert).map(|good| good.template.clone());
            return;
        }
        let is_lost = |slot: &Slot<'_>| slot.is_down() && budget::was_touched(slot, rollout);
        let is_through = self.survey.open().all(Slot::is_done) && !self.survey.slots.iter().any(is_lost);
        if is_through && !rollout.finished && rollout.canary.is_none() && rollout.auto_pause.is_none() {
            (rollout.finished, rollout.on_probation, rollout.active_since) = (true, false, None);
            // A revision that has run nowhere has proved nothing.
            if self.survey.open().next().is_some() {
                self.history.remember_success(status);
            }
        }
    }
}
