//! TaintRescue: gives an unschedulable pod the tolerations that open a node to it.

mod plan;

use std::rc::Rc;

use berth_api::{
    condition::{Finding, READY},
    loops::Loop,
    rescue::{TaintRescue, TaintRescueSpec, TaintRescueStatus},
};
use berth_rules::{Labels, Problem, toleration::describe};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, core::PartialObjectMeta};
use serde_json::{Value, json};

use crate::runtime::{
    Action, CONCURRENCY, Cache, Cause, Change, Clock, Context, Custom, Failure, Key, Notice, Projection, Retries,
    custom_api, drive, everything,
};
use plan::{Aid, Rescue, Waiting};

type Resource = Custom<TaintRescueSpec, TaintRescueStatus>;

#[derive(PartialEq)]
struct NamespaceLabels(Labels);

impl Projection for NamespaceLabels {
    type Source = PartialObjectMeta<Namespace>;

    fn of(namespace: Self::Source) -> Option<Self> {
        Some(Self(namespace.metadata.labels.unwrap_or_default()))
    }
}

struct Rescuer<'c> {
    context: &'c Context,
    rescues: Cache<Resource>,
    namespaces: Cache<NamespaceLabels>,
    pods: Cache<Waiting>,
}

struct Attempt<'a> {
    pod: &'a Waiting,
    aid: Aid<'a>,
    patch: Value,
    /// New for each version of the pod, and each aid.
    key: String,
}

pub async fn run(context: &Context) {
    let it = Rescuer { context, rescues: Cache::default(), namespaces: Cache::default(), pods: Cache::default() };
    let inputs = [it.rescues.input(), it.namespaces.input(), it.pods.input(), context.nodes.input()];
    let (client, mut retries) = (&context.client, Retries::default());
    tokio::join!(
        it.rescues.follow(context, custom_api::<TaintRescue>(client, None), everything()),
        it.namespaces.follow(context, Api::all(client.clone()), everything()),
        it.pods.follow(context, Api::all(client.clone()), everything().fields("spec.nodeName=,status.phase=Pending")),
        drive(context, Loop::Rescue, inputs, async |clock| it.reconcile(&mut retries, clock).await),
    );
}

impl Rescuer<'_> {
    async fn reconcile(&self, retries: &mut Retries, clock: &Clock) -> Result<(), Failure> {
        let (resources, pods, nodes) = (self.rescues.all(), self.pods.all(), self.context.nodes.all());
        let rescues: Vec<Rescue<'_>> = resources.iter().filter_map(|resource| checked(resource).ok()).collect();
        let candidates = plan::candidates(nodes.iter().map(Rc::as_ref), &rescues);
        let attempts: Vec<Attempt<'_>> = pods
            .iter()
            .filter_map(|pod| {
                let namespace = self.namespaces.get(&Key::new("", &pod.identity.key.namespace));
                let aid = plan::plan(pod, namespace.as_ref().map(|labels| &labels.0), &rescues, &candidates, clock)?;
                Some(Attempt::new(pod, aid))
            })
            .collect();

        retries.keep(attempts.iter().map(|attempt| &attempt.key));
        let due: Vec<&Attempt<'_>> = attempts.iter().filter(|attempt| retries.is_due(&attempt.key, clock)).collect();
        let mut outcomes =
            stream::iter(due).map(async |attempt| (attempt, self.patch(attempt).await)).buffer_unordered(CONCURRENCY);
        while let Some((attempt, outcome)) = outcomes.next().await {
            retries.note(&attempt.key, outcome.err(), clock);
        }

        let mut outcome = Ok(());
        for resource in &resources {
            let conditions = &resource.status.conditions;
            let ready =
                readiness(resource, &attempts, retries).dated(READY, conditions, resource.generation, clock.now());
            let status = TaintRescueStatus { observed_generation: Some(resource.generation), conditions: vec![ready] };
            outcome = self.rescues.report::<TaintRescue>(self.context, resource, &status).await.and(outcome);
        }
        outcome
    }

    async fn patch(&self, Attempt { pod, aid, patch, .. }: &Attempt<'_>) -> Result<(), Failure> {
        let change = Change::Merge(patch.clone());
        self.pods.learn(self.context.writer.write::<Pod, Pod>(Action::Rescue, &pod.identity, change).await?.object);
        let by = Vec::from_iter(aid.by.iter().copied()).join(", ");
        let tolerations = Vec::from_iter(aid.tolerations.iter().copied().map(describe)).join(", ");
        let note = format!("TaintRescue {by} added {tolerations}, which opens node {}", aid.node);
        self.context.events.tell::<Pod>(&pod.identity, Notice::normal("Rescued", note));
        Ok(())
    }
}

impl<'a> Attempt<'a> {
    fn new(pod: &'a Waiting, aid: Aid<'a>) -> Self {
        // A merge patch replaces a list whole.
        let tolerations = Vec::from_iter(pod.demand.tolerations.iter().chain(aid.tolerations.iter().copied()));
        let patch = json!({"spec": {"tolerations": tolerations}});
        Self { key: format!("{:?} {patch}", pod.identity), pod, aid, patch }
    }
}

fn checked(resource: &Resource) -> Result<Rescue<'_>, Problem> {
    let spec = resource.spec.as_ref().map_err(Problem::clone)?;
    plan::check(spec).map(|()| Rescue { name: &resource.identity.key.name, spec })
}

fn readiness(resource: &Resource, attempts: &[Attempt<'_>], retries: &Retries) -> Finding {
    let name = match checked(resource) {
        Ok(rescue) => rescue.name,
        Err(problem) => return Finding::no("InvalidSpec", problem.to_string()),
    };
    let own = attempts.iter().filter(|attempt| attempt.aid.by.contains(name));
    match own.filter_map(|attempt| retries.failure(&attempt.key)).find(|failure| failure.cause == Cause::Refused) {
        Some(refusal) => Finding::no("PatchRefused", refusal.to_string()),
        None => Finding::yes("Watching", "watching for pods that only these taints keep out"),
    }
}
