//! Carrying out one gate's plans.

use std::{rc::Rc, time::Duration};

use berth_api::rollout::{Reservation, RolloutGate};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{
    Gate, Plan, live, plan, target_of,
    view::{DaemonSet, Fleet, View},
    witness::Witness,
};
use crate::runtime::{
    Action, CONCURRENCY, Cache, Cause, Change, Clock, Context, Failure, Identity, Key, Notice, Projection, custom_api,
    read,
};

/// The least time between two writes that only refresh counts and messages.
const REPORT_GAP: Duration = Duration::from_secs(1);

pub struct Reconciler<'c> {
    context: &'c Context,
    gates: &'c Cache<Gate>,
    witness: Witness,
    last_report: Timestamp,
}

impl<'c> Reconciler<'c> {
    pub fn new(context: &'c Context, gates: &'c Cache<Gate>) -> Self {
        Self { context, gates, witness: Witness::default(), last_report: Timestamp::UNIX_EPOCH }
    }

    /// The caches only tell whether there is anything to decide.
    pub async fn reconcile(&mut self, gate: &Gate, cached: &Fleet, clock: &Clock) -> Result<(), Failure> {
        if let Some(daemon_set) = &cached.daemon_set {
            self.disown(daemon_set).await?;
        }
        let plan = self.plan(gate, cached, clock);
        if plan.is_decisive(&gate.status) {
            return self.decide(gate, clock).await;
        }
        if plan.status != gate.status && clock.has_passed(self.last_report, REPORT_GAP) {
            self.report(gate, &plan, clock).await?;
        }
        Ok(())
    }

    fn plan(&mut self, gate: &Gate, fleet: &Fleet, clock: &Clock) -> Plan {
        if fleet.daemon_set.as_ref().is_some_and(|daemon_set| !daemon_set.min_ready.is_zero()) {
            self.witness.look(&fleet.pods, clock.now());
        }
        let seniority = |gate: &Gate| (gate.created, gate.identity.key.clone());
        let is_rival = |other: &Rc<Gate>| target_of(other) == target_of(gate) && seniority(other) < seniority(gate);
        let rival = self.gates.all().into_iter().find(is_rival);
        let view = View {
            spec: gate.spec.as_ref(),
            status: &gate.status,
            generation: gate.generation,
            annotations: &gate.annotations,
            rival: rival.as_ref().map(|rival| &*rival.identity.key.name),
            fleet,
            nodes: &self.context.nodes.all(),
            witnessed: &self.witness.seen,
        };
        plan(&view, clock)
    }

    /// The gate is read before the pods, and its status is stored before any pod is deleted. So whatever another
    /// leader has deleted or may delete is either in this plan's reservations, or makes this plan's write fail.
    async fn decide(&mut self, cached: &Gate, clock: &Clock) -> Result<(), Failure> {
        let (context, key) = (self.context, &cached.identity.key);
        let api = custom_api::<RolloutGate>(&context.client, Some(&key.namespace));
        let Some(gate) = Gate::of(read("reading the gate", api.get(&key.name)).await?) else { return Ok(()) };
        let fleet = match target_of(&gate) {
            Some(target) => live::fleet(context, &target).await?,
            None => Fleet::default(),
        };
        let plan = self.plan(&gate, &fleet, clock);
        let reserved: Vec<&str> = gate.status.reservations.iter().map(|reservation| &*reservation.node).collect();
        tokio::try_join!(
            live::confirm_daemon_set(context, &fleet),
            live::confirm_nodes(context, &fleet, &plan, &reserved)
        )?;

        let stored = self.report(&gate, &plan, clock).await?;
        if !plan.spent_orders.is_empty() {
            let gone: Map<String, Value> =
                plan.spent_orders.iter().map(|it| (it.annotation().into(), Value::Null)).collect();
            let change = Change::Merge(json!({"metadata": {"annotations": gone}}));
            self.gates
                .learn(context.writer.write::<RolloutGate, _>(Action::Acknowledge, &stored, change).await?.object);
        }
        if let Some((template, daemon_set)) = plan.revert.as_deref().zip(fleet.daemon_set.as_deref()) {
            self.revert(&gate, daemon_set, template).await?;
        }
        if !plan.deletions.is_empty() {
            live::confirm_daemon_set(context, &fleet).await?;
        }
        let deletions = stream::iter(&plan.deletions).map(|deletion| self.delete(&gate, deletion));
        deletions.buffer_unordered(CONCURRENCY).fold(Ok(()), async |all, one| all.and(one)).await
    }

    async fn report(&mut self, gate: &Gate, plan: &Plan, clock: &Clock) -> Result<Identity, Failure> {
        let stored = self.gates.report::<RolloutGate>(self.context, gate, &plan.status).await?;
        self.last_report = clock.now();
        plan.notices.iter().for_each(|notice| self.tell(gate, notice.clone()));
        Ok(stored)
    }

    fn tell(&self, gate: &Gate, notice: Notice) {
        self.context.events.tell::<RolloutGate>(&gate.identity, notice);
    }

    async fn delete(&self, gate: &Gate, deletion: &Reservation) -> Result<(), Failure> {
        let Reservation { node, pod, uid, resource_version, revision } = deletion.clone();
        let target = Identity { key: Key::new(&gate.identity.key.namespace, &pod), uid, version: resource_version };
        self.context.writer.write::<core::Pod, IgnoredAny>(Action::Delete, &target, Change::Delete).await?;
        self.tell(
            gate,
            Notice::normal("PodDeleted", format!("deleted pod {pod} on node {node}, for revision {revision}")),
        );
        Ok(())
    }

    async fn revert(&self, gate: &Gate, daemon_set: &DaemonSet, template: &str) -> Result<(), Failure> {
        let unreadable =
            |error: serde_json::Error| Failure::new(Cause::Refused, "reading status.lastGood", error.to_string());
        let template: Value = serde_json::from_str(template).map_err(unreadable)?;
        let change = Change::Edit(vec![json!({"op": "replace", "path": "/spec/template", "value": template})]);
        let outcome = self
            .context
            .writer
            .write::<apps::DaemonSet, IgnoredAny>(Action::Revert, &daemon_set.identity, change)
            .await;
        match &outcome {
            Ok(_) => self.tell(gate, Notice::warning("Reverted", "restored the last good template")),
            Err(failure) if failure.cause == Cause::Refused => {
                self.tell(gate, Notice::warning("RevertRefused", &failure.message))
            }
            Err(_) => {}
        }
        outcome.map(drop)
    }

    /// Gives up a revert's claim on the template, which would make the next server-side apply conflict.
    async fn disown(&self, daemon_set: &DaemonSet) -> Result<(), Failure> {
        let Some(index) = daemon_set.revert_claim else { return Ok(()) };
        let path = format!("/metadata/managedFields/{index}");
        let change = Change::Edit(vec![json!({"op": "remove", "path": path})]);
        self.context
            .writer
            .write::<apps::DaemonSet, IgnoredAny>(Action::Disown, &daemon_set.identity, change)
            .await
            .map(drop)
    }
}
