//! Colocation: keeps an agent's Deployment on a healthy node, beside an anchor pod.

mod choice;
mod plan;
mod template;
mod view;

use berth_api::{
    colocation::{Colocation, ColocationSpec, ColocationStatus, LABEL},
    condition::{Finding, READY},
    loops::Loop,
};
use berth_rules::Problem;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use serde_json::Value;

use crate::runtime::{
    Action, Cache, Cause, Change, Clock, Context, Custom, Failure, Identity, Key, custom_api, drive, everything,
    labelled, named, supervise,
};
use choice::{Candidate, Present};
use plan::View;
use view::{Anchor, NODE, Serving, Stored};

type Resource = Custom<ColocationSpec, ColocationStatus>;

/// What one worker watches. A new brief gets a new worker.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Brief {
    key: Key,
    uid: String,
    /// `None` while the spec is invalid.
    targets: Option<Targets>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Targets {
    anchor_namespace: String,
    anchor_selector: String,
    deployment: Key,
}

impl Brief {
    fn of(resource: &Resource) -> Self {
        let targets = checked(resource).ok().map(|(spec, anchor_selector)| Targets {
            anchor_namespace: spec.anchor.namespace.clone(),
            anchor_selector,
            deployment: Key::new(&spec.deployment.namespace, &spec.deployment.name),
        });
        Self { key: resource.identity.key.clone(), uid: resource.identity.uid.clone(), targets }
    }
}

fn checked(resource: &Resource) -> Result<(&ColocationSpec, String), Problem> {
    let spec = resource.spec.as_ref().map_err(Problem::clone)?;
    Ok((spec, plan::check(spec)?))
}

pub async fn run(context: &Context) {
    let colocations = Cache::<Resource>::default();
    let briefs = || colocations.all().iter().map(|resource| Brief::of(resource)).collect();
    let work = |brief| {
        let (anchors, agents, deployments) = Default::default();
        Keeper { context, colocations: &colocations, brief, anchors, agents, deployments }.run()
    };
    tokio::join!(
        colocations.follow(context, custom_api::<Colocation>(&context.client, None), everything()),
        supervise(colocations.input(), briefs, work),
    );
}

/// Serves one Colocation.
struct Keeper<'c> {
    context: &'c Context,
    colocations: &'c Cache<Resource>,
    brief: Brief,
    anchors: Cache<Anchor>,
    agents: Cache<Serving>,
    deployments: Cache<Stored>,
}

impl Keeper<'_> {
    async fn run(self) {
        let (context, client, key) = (self.context, &self.context.client, self.brief.key.clone());
        let mut inputs = vec![self.colocations.input_for(move |changed| *changed == key)];
        // In memory, so a new leader grants a fresh grace.
        let mut troubled_since = None;
        let reconcile = async |clock: &Clock| self.reconcile(&mut troubled_since, clock).await;
        let Some(Targets { anchor_namespace, anchor_selector, deployment }) = &self.brief.targets else {
            return drive(context, Loop::Colocation, inputs, reconcile).await;
        };
        inputs.extend([self.anchors.input(), self.agents.input(), self.deployments.input(), context.nodes.input()]);
        let pods = |namespace: &str| Api::namespaced(client.clone(), namespace);
        let deployments = Api::namespaced(client.clone(), &deployment.namespace);
        let own = format!("{LABEL}={}", self.brief.key.name);
        // An agent that carries its anchors' labels must not anchor itself.
        let anchors = format!("{anchor_selector},{LABEL}!={}", self.brief.key.name);
        tokio::join!(
            self.anchors.follow_for_one(context, pods(anchor_namespace), labelled(&anchors)),
            self.agents.follow_for_one(context, pods(&deployment.namespace), labelled(&own)),
            self.deployments.follow_for_one(context, deployments, named(&deployment.name)),
            drive(context, Loop::Colocation, inputs, reconcile),
        );
    }

    async fn reconcile(&self, troubled_since: &mut Option<Timestamp>, clock: &Clock) -> Result<(), Failure> {
        let Some(resource) = self.colocations.get(&self.brief.key).filter(|it| Brief::of(it) == self.brief) else {
            return Ok(());
        };
        let invalid = |problem: Problem| Finding::no("InvalidSpec", problem.to_string());
        let (ready, outcome) = match self.plan(&resource, troubled_since, clock) {
            Err(problem) => (invalid(problem), Ok(())),
            Ok(plan::Plan { write: None, ready }) => (ready, Ok(())),
            Ok(plan::Plan { write: Some((deployment, notice)), ready }) => match self.write(deployment).await {
                Ok(()) => {
                    self.context.events.tell::<Colocation>(&resource.identity, notice);
                    (ready, Ok(()))
                }
                Err(failure) if failure.cause == Cause::Stale => return Err(failure),
                Err(failure) => (Finding::no("DeploymentRefused", &failure.message), Err(failure)),
            },
        };
        let status = ColocationStatus {
            observed_generation: Some(resource.generation),
            node_name: self.present_node(&resource),
            conditions: vec![ready.dated(READY, &resource.status.conditions, resource.generation, clock.now())],
        };
        self.colocations.report::<Colocation>(self.context, &resource, &status).await.and(outcome)
    }

    fn plan(
        &self,
        resource: &Resource,
        troubled_since: &mut Option<Timestamp>,
        clock: &Clock,
    ) -> Result<plan::Plan, Problem> {
        let (spec, _) = checked(resource)?;
        let find = |name: &str| self.context.nodes.get(&Key::new("", name));
        let anchors: Vec<_> = self.anchors.all().into_iter().map(|anchor| (find(&anchor.node), anchor)).collect();
        let candidates: Vec<Candidate<'_>> =
            anchors.iter().map(|(node, anchor)| (&**anchor, node.as_deref())).collect();
        let name = self.present_node(resource);
        let node = name.as_deref().and_then(find);
        let present =
            name.as_deref().map(|name| Present { name, node: node.as_deref(), troubled_since: *troubled_since });

        let choice = choice::choose(present, &candidates, clock);
        let is_troubled = choice.as_ref().is_some_and(|choice| choice.trouble.or(choice.fled).is_some());
        *troubled_since = is_troubled.then(|| troubled_since.unwrap_or(clock.now()));

        let (agents, stored) = (self.agents.all(), self.deployments.all().pop());
        let serving: Vec<&str> = agents.iter().map(|agent| &*agent.0).collect();
        let view = View { colocation: &resource.identity, spec, stored: stored.as_deref(), serving: &serving };
        plan::plan(&view, choice.as_ref())
    }

    /// The status outlives a Deployment that someone has deleted.
    fn present_node(&self, resource: &Resource) -> Option<String> {
        let own = self.deployments.all().pop().filter(|stored| stored.owner.as_ref() == Some(&self.brief.uid));
        own.and_then(|stored| stored.annotation(NODE).map(str::to_owned)).or(resource.status.node_name.clone())
    }

    async fn write(&self, deployment: Value) -> Result<(), Failure> {
        let key = self.brief.targets.as_ref().map(|targets| targets.deployment.clone()).unwrap_or_default();
        let (target, change) = match self.deployments.get(&key) {
            Some(stored) => (Identity::of(&stored.metadata), Change::Replace(deployment)),
            None => (Identity { key, ..Identity::default() }, Change::Create(deployment)),
        };
        self.deployments
            .learn(self.context.writer.write::<Deployment, _>(Action::Place, &target, change).await?.object);
        Ok(())
    }
}
