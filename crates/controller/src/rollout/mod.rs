//! RolloutGate: rolls an OnDelete DaemonSet by deleting its outdated pods, as fast as real readiness allows.
//!
//! [`plan`] is pure. It is public for the simulation and the benchmark.

mod budget;
mod canary;
mod check;
mod history;
mod live;
mod plan;
mod probation;
mod reconcile;
mod report;
mod survey;
pub mod view;
mod witness;

use std::collections::BTreeSet;

use berth_api::{
    loops::Loop,
    rollout::{Phase, RolloutGate, RolloutGateSpec, RolloutGateStatus},
};
use kube::Api;

use crate::runtime::{Cache, Context, Custom, Key, custom_api, drive, everything, labelled, named, supervise};
pub use plan::{Plan, plan};
use reconcile::Reconciler;
use view::{DaemonSet, Fleet, Pod, Revision};

type Gate = Custom<RolloutGateSpec, RolloutGateStatus>;

/// The DaemonSet of a gate whose spec is valid.
fn target_of(gate: &Gate) -> Option<Key> {
    let spec = gate.spec.as_ref().ok().filter(|spec| check::check(spec).is_ok())?;
    Some(Key::new(&gate.identity.key.namespace, &spec.daemon_set_ref.name))
}

pub(crate) async fn run(context: &Context) {
    let gates = Cache::<Gate>::default();
    let briefs = || gates.all().iter().map(|gate| (gate.identity.key.clone(), target_of(gate))).collect();
    tokio::join!(
        gates.follow(context, custom_api::<RolloutGate>(&context.client, None), everything()),
        supervise(gates.input(), briefs, |(key, target)| serve(context, &gates, key, target)),
        publish_phases(context, &gates),
    );
}

/// Serves one gate. It watches that DaemonSet's pods alone, so other pods cost nothing.
async fn serve(context: &Context, gates: &Cache<Gate>, key: Key, target: Option<Key>) {
    let (daemon_sets, revisions, pods): (Cache<DaemonSet>, Cache<Revision>, Cache<Pod>) = Default::default();
    let (client, namespace) = (&context.client, &key.namespace);
    let follow_daemon_set = async {
        let Some(target) = &target else { return daemon_sets.follow_nothing().await };
        daemon_sets.follow_for_one(context, Api::namespaced(client.clone(), namespace), named(&target.name)).await
    };
    let selector = || BTreeSet::from([daemon_sets.all().pop().map(|daemon_set| daemon_set.selector.clone())]);
    let follow_selected = async |selector: Option<String>| match selector {
        None => tokio::join!(revisions.follow_nothing(), pods.follow_nothing()).0,
        Some(selector) => {
            let revisions =
                revisions.follow_for_one(context, Api::namespaced(client.clone(), namespace), labelled(&selector));
            tokio::join!(
                revisions,
                pods.follow_for_one(context, Api::namespaced(client.clone(), namespace), labelled(&selector))
            )
            .0
        }
    };

    let neighbourhood = namespace.clone();
    let neighbours = gates.input_for(move |changed| changed.namespace == neighbourhood);
    let inputs = [neighbours, daemon_sets.input(), revisions.input(), pods.input(), context.nodes.input()];
    let mut reconciler = Reconciler::new(context, gates);
    tokio::join!(
        follow_daemon_set,
        supervise(daemon_sets.input(), selector, &follow_selected),
        drive(context, Loop::Rollout, inputs, async |clock| {
            let Some(gate) = gates.get(&key).filter(|gate| target_of(gate) == target) else { return Ok(()) };
            let fleet = Fleet { daemon_set: daemon_sets.all().pop(), revisions: revisions.all(), pods: pods.all() };
            reconciler.reconcile(&gate, &fleet, clock).await
        }),
    );
}

/// Every replica publishes what it sees, so an alert survives a change of leader.
async fn publish_phases(context: &Context, gates: &Cache<Gate>) {
    let (mut input, family) = (gates.input(), &context.metrics.gate_phases);
    while input.changed().await.is_ok() {
        if !*input.borrow() {
            continue;
        }
        family.clear();
        for gate in gates.all() {
            let Key { namespace, name } = &gate.identity.key;
            for phase in Phase::ALL {
                let labels =
                    [("namespace", namespace.clone()), ("gate", name.clone()), ("phase", phase.name().to_owned())];
                family.get_or_create(&labels).set((gate.status.phase == Some(phase)).into());
            }
        }
    }
}
