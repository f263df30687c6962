//! What to write to a Colocation's Deployment, and what to say about it.

use berth_api::{
    colocation::{Colocation, ColocationSpec, LABEL},
    condition::Finding,
};
use berth_rules::{
    Problem, selector,
    validation::{self, require},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::{Value, json};

use super::{
    choice::{Choice, Trouble},
    template,
    view::{Anchor, NODE, RESTARTED_AT, Stored, WRITTEN},
};
use crate::runtime::{Identity, Notice, digest, selector_text};

pub struct View<'v> {
    pub colocation: &'v Identity,
    pub spec: &'v ColocationSpec,
    pub stored: Option<&'v Stored>,
    /// The nodes that have a Ready agent.
    pub serving: &'v [&'v str],
}

pub struct Plan {
    /// The whole Deployment, if it must be written.
    pub write: Option<(Value, Notice)>,
    pub ready: Finding,
}

/// Checks what the schema cannot. Returns the anchors' selector as text.
pub fn check(spec: &ColocationSpec) -> Result<String, Problem> {
    let under = |path: &'static str| move |problem: Problem| problem.under(path);
    validation::namespace_name(&spec.anchor.namespace).map_err(under("spec.anchor.namespace"))?;
    validation::namespace_name(&spec.deployment.namespace).map_err(under("spec.deployment.namespace"))?;
    validation::object_name(&spec.deployment.name).map_err(under("spec.deployment.name"))?;
    template::beside(&Anchor::default(), "", spec).map_err(under("spec.template"))?;
    require(!selector::is_empty(&spec.anchor.pod_selector), "spec.anchor.podSelector", "must name a label")?;
    selector_text(&spec.anchor.pod_selector).map_err(under("spec.anchor.podSelector"))
}

pub fn plan(view: &View<'_>, choice: Option<&Choice<'_>>) -> Result<Plan, Problem> {
    let rest = |ready: Finding| Ok(Plan { write: None, ready });
    if view.stored.is_some_and(|stored| stored.owner.as_ref() != Some(&view.colocation.uid)) {
        let target = &view.spec.deployment;
        let message = format!(
            "Deployment {}/{} is not this Colocation's: delete it, or use another name",
            target.namespace, target.name
        );
        return rest(Finding::no("NotOwned", message));
    }
    let Some(choice) = choice else {
        return rest(Finding::no("NoAnchor", "no Running pod on a node fits spec.anchor"));
    };
    let write = choice.anchor.map(|anchor| deployment(view, anchor)).transpose()?.flatten();
    let ready = readiness(view, choice, write.is_some());
    Ok(Plan { write: write.map(|deployment| (deployment, notice(view, choice))), ready })
}

/// `None` if what is stored is right.
fn deployment(view: &View<'_>, anchor: &Anchor) -> Result<Option<Value>, Problem> {
    let name = &view.colocation.key.name;
    let template = template::beside(anchor, name, view.spec)?;
    // On its own node a second pod would wait for the first one's ports, which would wait for it.
    // Recreate is no answer: it waits for ever on a pod that a dead node cannot stop.
    let is_moving = view.serving.iter().any(|node| *node != anchor.node);
    let surge = u8::from(is_moving || !template::holds_host_ports(&template));
    let mut spec = json!({
        "replicas": 1,
        "selector": {"matchLabels": {LABEL: name}},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}},
        "template": template,
    });
    spec.sort_all_objects();

    // The API server adds defaults, so specs cannot be compared. Anyone's edit raises the generation.
    let mark = |generation: i64| format!("{:.16}/{generation}", digest(&spec.to_string()));
    let generation = view.stored.and_then(|stored| stored.metadata.generation).unwrap_or_default();
    if view.stored.and_then(|stored| stored.annotation(WRITTEN)) == Some(&mark(generation)) {
        return Ok(None);
    }
    let mut metadata: ObjectMeta = view.stored.map(|stored| stored.metadata.clone()).unwrap_or_default();
    metadata.name = Some(view.spec.deployment.name.clone());
    metadata.labels.get_or_insert_default().insert(LABEL.into(), name.clone());
    let annotations = [(NODE.into(), anchor.node.clone()), (WRITTEN.into(), mark(generation + 1))];
    metadata.annotations.get_or_insert_default().extend(annotations);
    let mut metadata = json!(metadata);
    if view.stored.is_none() {
        metadata["ownerReferences"] = json!([{
            "apiVersion": Colocation::api_version(&()), "kind": Colocation::kind(&()),
            "name": name, "uid": view.colocation.uid, "controller": true,
        }]);
    }
    if let Some(time) = view.stored.and_then(|stored| stored.restarted_at.as_deref()) {
        *template::field(&mut spec["template"], &["metadata", "annotations", RESTARTED_AT])? = time.into();
    }
    Ok(Some(json!({"metadata": metadata, "spec": spec})))
}

fn notice(view: &View<'_>, Choice { node, fled, .. }: &Choice<'_>) -> Notice {
    match (view.stored.and_then(|stored| stored.annotation(NODE)), fled) {
        (Some(from), Some(trouble)) => {
            Notice::normal("Moved", format!("moved the agent to node {node}, since {from} {}", trouble.words()))
        }
        (Some(_), None) => Notice::normal("Updated", format!("updated the Deployment, on node {node}")),
        (None, _) => Notice::normal("Placed", format!("placed the agent on node {node}")),
    }
}

fn readiness(view: &View<'_>, choice: &Choice<'_>, is_writing: bool) -> Finding {
    let (node, settled) = (choice.node, view.stored.filter(|_| !is_writing));
    if let Some(refusal) = settled.and_then(|stored| stored.refusal.as_ref()) {
        return Finding::no("PodRefused", refusal);
    }
    let Some(trouble) = choice.trouble else {
        return if settled.is_some_and(|stored| stored.is_rolled_out) && view.serving.contains(&node) {
            Finding::yes("AgentReady", format!("the agent is Ready on node {node}"))
        } else {
            Finding::no("AgentStarting", format!("waiting for the agent to be Ready on node {node}"))
        };
    };
    let (reason, outlook) = match trouble {
        _ if choice.has_refuge => ("Waiting", "the agent will move if that lasts"),
        Trouble::NoAnchor => ("NoAnchor", "no healthy node has one, so the agent stays"),
        _ => ("NoHealthyNode", "no healthy node has an anchor, so the agent stays"),
    };
    Finding::no(reason, format!("node {node} {}; {outlook}", trouble.words()))
}
