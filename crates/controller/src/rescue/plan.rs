//! Which tolerations an unschedulable pod gains.

use std::{collections::BTreeSet, time::Duration};

use berth_api::rescue::TaintRescueSpec;
use berth_rules::{
    Labels, Problem,
    fit::{Demand, Node, Obstacle},
    glob_matches,
    selector::selects,
    toleration::{CONDITION_PREFIX, Reach, tolerate},
    validation::{self, Checked, each, require},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Taint, Toleration};

use crate::runtime::{Clock, Identity, Projection};

/// A pod that the scheduler has turned down.
#[derive(Debug, PartialEq)]
pub struct Waiting {
    pub identity: Identity,
    labels: Labels,
    pub demand: Demand,
    since: Timestamp,
}

impl Projection for Waiting {
    type Source = Pod;

    fn of(Pod { metadata, spec, status }: Pod) -> Option<Self> {
        let is_gated = spec.as_ref()?.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty());
        if is_gated || metadata.deletion_timestamp.is_some() {
            return None;
        }
        let verdict = status?.conditions?.into_iter().find(|it| {
            it.type_ == "PodScheduled" && it.status == "False" && it.reason.as_deref() == Some("Unschedulable")
        })?;
        Some(Self {
            identity: Identity::of(&metadata),
            labels: metadata.labels.unwrap_or_default(),
            demand: Demand::of(&spec?),
            since: verdict.last_transition_time.or(metadata.creation_timestamp)?.0,
        })
    }
}

/// A valid TaintRescue.
#[derive(Clone, Copy)]
pub struct Rescue<'r> {
    pub name: &'r str,
    pub spec: &'r TaintRescueSpec,
}

/// What one pod gains.
#[derive(Debug, PartialEq)]
pub struct Aid<'r> {
    pub tolerations: Vec<&'r Toleration>,
    /// The rescues that give them.
    pub by: BTreeSet<&'r str>,
    /// One node that they open.
    pub node: &'r str,
}

/// Checks what the schema cannot, or did not when the resource was stored.
pub fn check(spec: &TaintRescueSpec) -> Checked {
    let is_scoped = spec.namespaces.is_some() || spec.namespace_selector.is_some();
    require(is_scoped, "spec", "give namespaces, namespaceSelector or both")?;
    each(spec.namespaces.iter().flatten(), |glob| validation::namespace_glob(glob))
        .map_err(|problem| problem.under("spec.namespaces"))?;
    for (path, selector) in
        [("spec.namespaceSelector", &spec.namespace_selector), ("spec.podSelector", &spec.pod_selector)]
    {
        selector.iter().try_for_each(validation::label_selector).map_err(|problem| problem.under(path))?;
    }
    each(&spec.tolerations, |toleration| {
        let key = toleration.key.as_deref().unwrap_or_default();
        require(!key.is_empty(), "key", "is missing: name a taint")?;
        require(!key.starts_with(CONDITION_PREFIX), "key", "marks a node in trouble, and cannot be tolerated here")?;
        validation::toleration(toleration)
    })
    .map_err(|problem: Problem| problem.under("spec.tolerations"))
}

/// The nodes that a rescue could open to some pod. Most have no such taint, so this is worked out once.
pub fn candidates<'n>(nodes: impl IntoIterator<Item = &'n Node>, rescues: &[Rescue<'_>]) -> Vec<&'n Node> {
    let is_covered = |taint: &Taint| rescues.iter().any(|rescue| tolerate(&rescue.spec.tolerations, taint));
    let is_up = |node: &Node| node.ready && !node.cordoned && !node.deleting;
    nodes.into_iter().filter(|node| is_up(node) && node.taints.iter().any(is_covered)).collect()
}

/// The tolerations for every node that only they close, so that one write is enough whichever node has room.
/// `namespace` is `None` while its labels are unknown.
pub fn plan<'r>(
    pod: &Waiting,
    namespace: Option<&Labels>,
    rescues: &[Rescue<'r>],
    candidates: &[&'r Node],
    clock: &Clock,
) -> Option<Aid<'r>> {
    let is_due = |rescue: &&Rescue<'_>| {
        let TaintRescueSpec { namespaces, namespace_selector, pod_selector, after_seconds, .. } = rescue.spec;
        namespaces.as_ref().is_none_or(|globs| globs.iter().any(|it| glob_matches(it, &pod.identity.key.namespace)))
            && namespace_selector.as_ref().is_none_or(|it| namespace.is_some_and(|labels| selects(it, labels)))
            && pod_selector.as_ref().is_none_or(|selector| selects(selector, &pod.labels))
            && clock.has_passed(pod.since, Duration::from_secs((*after_seconds).into()))
    };
    let offers: Vec<(&str, &Toleration)> = rescues
        .iter()
        .filter(is_due)
        .flat_map(|rescue| rescue.spec.tolerations.iter().map(|toleration| (rescue.name, toleration)))
        .collect();
    if offers.is_empty() {
        return None;
    }
    let remedy = |obstacle: Obstacle<'_>| match obstacle {
        Obstacle::Taint(taint) => offers.iter().position(|(_, offer)| Reach::of(offer).covers(Reach::of_taint(taint))),
        _ => None,
    };

    let (mut needed, mut opened) = (BTreeSet::new(), None);
    for node in candidates {
        let remedies: Vec<usize> = pod.demand.obstacles(node).map(remedy).collect::<Option<_>>().unwrap_or_default();
        if !remedies.is_empty() {
            needed.extend(remedies);
            opened.get_or_insert(&*node.name);
        }
    }
    let (by, tolerations) = needed.into_iter().map(|index| offers[index]).unzip();
    Some(Aid { tolerations, by, node: opened? })
}

#[cfg(test)]
mod tests {
    use berth_testbed::{
        objects::{merged, node, pod},
        yaml,
    };
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::*;

    const SINCE: &str = "2026-01-01T00:00:00Z";

    fn spec(change: &str) -> TaintRescueSpec {
        let base = "{namespaces: [e2e-*], tolerations: [{key: a, operator: Exists}, {key: b, operator: Exists}]}";
        from_value(merged(yaml(base), &yaml(change))).unwrap()
    }

    /// The keys that a pod gains a minute after it was turned down. `case` patches the pod, the node and the rescue.
    fn gained(case: &Value, taints: &[&[&str]]) -> Vec<String> {
        let verdict =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": SINCE});
        let pod = merged(pod("e2e-1/p", json!({})), &json!({"status": {"conditions": [verdict]}}));
        let Some(pod) = Waiting::of(from_value(merged(pod, &case["pod"])).unwrap()) else { return vec![] };
        let node =
            |taints: &&[&str]| Node::of(from_value(merged(node("n", json!({}), taints), &case["node"])).unwrap());
        let nodes: Vec<Node> = taints.iter().filter_map(node).collect();
        let spec = spec(&case["rescue"].to_string());
        let rescues = [Rescue { name: "r", spec: &spec }];
        let clock = Clock::at(SINCE.parse::<Timestamp>().unwrap() + Duration::from_secs(60));
        let labels = Labels::from([("team".into(), "qa".into())]);
        let aid = plan(&pod, Some(&labels), &rescues, &candidates(&nodes, &rescues), &clock);
        aid.iter().flat_map(|aid| &aid.tolerations).map(|it| it.key.clone().unwrap()).collect()
    }

    #[rstest]
    #[case::only_what_it_needs(&[&["a:NoSchedule"][..]], &["a"])]
    #[case::both_taints_of_one_node(&[&["b:NoExecute", "a:NoSchedule"][..]], &["a", "b"])]
    #[case::every_node_in_one_write(&[&["a:NoSchedule"][..], &["b:NoSchedule"]], &["a", "b"])]
    #[case::beside_an_open_node_that_must_be_full(&[&[][..], &["a:NoSchedule"]], &["a"])]
    #[case::not_past_another_taint(&[&["a:NoSchedule", "c:NoSchedule"][..], &["b:NoSchedule"]], &["b"])]
    #[case::not_for_a_preference(&[&["a:PreferNoSchedule"][..]], &[])]
    #[case::not_without_a_taint(&[&[][..]], &[])]
    fn a_pod_gains_what_opens_a_node(#[case] taints: &[&[&str]], #[case] keys: &[&str]) {
        assert_eq!(gained(&json!({}), taints), keys);
    }

    #[rstest]
    #[case("node: {spec: {unschedulable: true}}", false)]
    #[case("node: {status: {conditions: []}}", false)]
    #[case("node: {metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}}", false)]
    #[case("pod: {spec: {nodeSelector: {pool: gpu}}}", false)]
    #[case("pod: {spec: {containers: [{name: c, resources: {requests: {cpu: '5'}}}]}}", false)]
    #[case("pod: {spec: {containers: [{name: c, resources: {requests: {cpu: '4'}}}]}}", true)]
    #[case("pod: {spec: {tolerations: [{key: a, operator: Exists}]}}", false)]
    #[case("pod: {spec: {schedulingGates: [{name: wait}]}}", false)]
    #[case("pod: {metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}}", false)]
    #[case("pod: {metadata: {namespace: prod}}", false)]
    #[case("pod: {status: {conditions: []}}", false)]
    #[case("rescue: {podSelector: {matchLabels: {app: x}}}", false)]
    #[case("rescue: {namespaceSelector: {matchLabels: {team: qa}}}", true)]
    #[case("rescue: {namespaceSelector: {matchLabels: {team: ml}}}", false)]
    #[case("rescue: {afterSeconds: 59}", true)]
    #[case("rescue: {afterSeconds: 61}", false)]
    fn every_other_cause_is_respected(#[case] case: &str, #[case] rescued: bool) {
        assert_eq!(gained(&yaml(case), &[&["a:NoSchedule"]]) == ["a"], rescued);
    }

    #[rstest]
    #[case("{namespaces: null}", "spec: give namespaces")]
    #[case("{namespaces: [E2E]}", "spec.namespaces[0]")]
    #[case(
        "{podSelector: {matchExpressions: [{key: a, operator: Is}]}}",
        "spec.podSelector.matchExpressions[0].operator"
    )]
    #[case("{tolerations: [{operator: Exists}]}", "spec.tolerations[0].key: is missing")]
    #[case("{tolerations: [{key: node.kubernetes.io/not-ready}]}", "spec.tolerations[0].key: marks")]
    #[case("{tolerations: [{key: a, effect: Never}]}", "spec.tolerations[0].effect")]
    fn a_bad_spec_names_its_field(#[case] change: &str, #[case] start: &str) {
        let problem = check(&spec(change)).unwrap_err().to_string();
        assert!(problem.starts_with(start), "{problem}");
    }
}
