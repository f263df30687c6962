use berth_rules::toleration::default_timers;
use berth_testbed::{
    assert_mentions,
    cases::{self, Case},
    objects::{node, pod, text, workload},
    policy, read, yaml,
};
use serde_json::{Value, json};

use crate::preview;

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)}).to_string()
}

#[test]
fn the_json_form_is_stable() {
    let run = preview(&read("examples/cli/settings.yaml"), read("examples/cli/cluster.yaml"), "-o json");
    let trainer = "
        {kind: Pod, namespace: ml, name: trainer, verdict: Changed, reason: null, withoutNode: false, warnings: [],
         nodes: {before: 0, after: 1, gained: [gpu-1], lost: []},
         changes: [{op: add, field: tolerations, value: {key: gpu, operator: Exists, effect: NoSchedule}, by: [{rule: ml-on-gpu}]},
                   {op: add, field: nodeSelector, value: {pool: gpu}, by: [{rule: ml-on-gpu}]}]}";
    assert_eq!(run.json()["workloads"][0], yaml(trainer));
    assert_eq!(
        (run.code, &run.json()["summary"]),
        (1, &yaml("{changed: 1, unchanged: 0, refused: 1, withoutNode: 0}"))
    );
}

#[test]
fn it_warns_of_idle_rules_shadowed_timers_and_lost_nodes() {
    let settings = "
        rules:
          - {name: idle, match: {namespaces: [nowhere]}}
          - {name: quick, match: {namespaces: [a]}, tolerations: [{key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]}
          - {name: narrow, match: {namespaces: [b]}, nodeSelector: {pool: x}}";
    let manifests = [
        node("x", json!({"pool": "x"}), &[]),
        // The DaemonSet controller's own tolerations open this node.
        node("y", json!({}), &["node.kubernetes.io/disk-pressure:NoSchedule"]),
        pod("a/p", json!({"tolerations": [{"key": "spot", "operator": "Exists"}]})),
        workload("DaemonSet", "b/agent", json!({})),
    ];
    let run = preview(settings, list(manifests), "");
    assert_eq!((run.code, &*run.stderr), (0, "warning: rule \"idle\" matches no workload\n"));
    assert_mentions(
        &run.stdout,
        &["the timer of rule \"quick\" for spot is shadowed", "would lose 1 node", "nodes: 2 -> 1"],
    );
}

#[test]
fn a_workload_left_with_no_node_fails_the_preview() {
    let manifests = [node("x", json!({}), &[]), workload("Deployment", "a/web", json!({}))];
    let run = preview("rules: [{name: r, nodeSelector: {pool: typo}}]", list(manifests), "");
    assert_eq!(run.code, 1);
    assert_mentions(&run.stdout, &["left with no node"]);
}

/// A preview has no stored object, no requester and no failing lookups.
fn is_expressible(case: &Case) -> bool {
    let is_known_kind = case.0["apiVersion"].is_null() && case.object()["metadata"]["ownerReferences"].is_null()
        || case.kind() == "Pod";
    is_known_kind && case.0["old"].is_null() && case.0["request"].is_null() && case.0["cluster"] != "forbidden"
}

#[test]
fn its_verdicts_are_the_modules() {
    let cases: Vec<Case> = cases::all().into_iter().filter(is_expressible).collect();
    assert!(cases.len() > 80, "only {} cases", cases.len());
    for mut case in cases {
        let mut object = case.object();
        // The module gets what the API server would send it: a pod with default timers, in a namespace that exists.
        let mut cluster = vec![json!({"kind": "Namespace", "metadata": {"name": object["metadata"]["namespace"]}})];
        cluster.retain(|_| !case.0["cluster"].to_string().contains("\"Namespace\""));
        cluster.extend(case.0["cluster"].as_array().cloned().unwrap_or_default());
        cluster.iter_mut().for_each(|it| it["apiVersion"] = "v1".into());
        case.0["cluster"] = json!(cluster);
        let run = preview(&case.settings().to_string(), list([object.clone()].into_iter().chain(cluster)), "-o json");
        if let Err(message) = policy().validate_settings(&case.settings()).unwrap() {
            assert_eq!(run.code, 2, "{}", case.name());
            assert_mentions(&run.stderr, &[&message]);
            continue;
        }
        if case.kind() == "Pod" {
            let own = object["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
            let is_preempted = |key: &str| {
                own.iter()
                    .any(|it| ["", key].contains(&text(it, "/key")) && ["", "NoExecute"].contains(&text(it, "/effect")))
            };
            let timers = default_timers().into_iter().filter(|timer| !is_preempted(timer.key.as_ref().unwrap()));
            object["spec"]["tolerations"] = own.iter().cloned().chain(timers.map(|timer| json!(timer))).collect();
        }

        let (reply, _) = case.submit(&object, None);
        assert_ne!(run.code, 2, "{}: {run:?}", case.name());
        let forecast = &run.json()["workloads"][0];
        assert_eq!(forecast["reason"], json!(reply.message), "{}", case.name());
        if ["Pod", "DaemonSet"].contains(&case.kind()) {
            assert_eq!(forecast["verdict"] == "Changed", reply.mutated_object.is_some(), "{}", case.name());
            let mutated = json!(reply.mutated_object).to_string();
            for change in forecast["changes"].as_array().unwrap().iter().filter(|change| change["op"] == "add") {
                assert_mentions(&mutated, &[change["value"].to_string().trim_matches(['{', '}'])]);
            }
        }
    }
}
