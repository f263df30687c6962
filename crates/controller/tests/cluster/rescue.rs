use berth_testbed::{
    assert_mentions,
    objects::{condition, merged, node, object, pod},
    rig::rescue,
    stays, until, yaml,
};
use serde_json::{Value, json};

use super::{A_WHILE, SETTINGS, rig};

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_is_rescued_only_where_that_opens_a_node() {
    let rig = rig().await;
    let _controller = rig.controller("").await;
    rig.create(&pod("default/early", json!({}))).await;
    rig.create(&pod("default/picky", json!({"nodeSelector": {"pool": "none"}}))).await;
    rig.create(&pod("default/gated", json!({"schedulingGates": [{"name": "wait"}]}))).await;
    rig.until("default/Pod/early", |it| condition(it, "PodScheduled")["reason"] == "Unschedulable").await;

    // Both the rescue and the node come after the pod, and a bad rescue is in the way of neither.
    rig.create(&merged(rescue("bad", "tests"), &json!({"spec": {"namespaces": ["Default"]}}))).await;
    rig.create(&rescue("tests", "tests")).await;
    rig.reason("TaintRescue/tests", "Watching").await;
    assert_mentions(&rig.reason("TaintRescue/bad", "InvalidSpec").await, &["spec.namespaces[0]", "Default"]);
    rig.create(&node("n1", json!({}), &["tests:NoSchedule"])).await;

    rig.until("default/Pod/early", |it| it["spec"]["nodeName"] == "n1").await;
    assert_mentions(&rig.event("Rescued").await, &["TaintRescue tests", "key: tests", "n1"]);
    stays(A_WHILE, 1, async || rig.proxy.writes("/pods/").len()).await;

    rig.patch("TaintRescue/tests", json!({"spec": {"afterSeconds": 4}})).await;
    rig.reason("TaintRescue/tests", "Watching").await;
    rig.create(&pod("default/patient", json!({}))).await;
    stays(A_WHILE, 1, async || rig.proxy.writes("/pods/").len()).await;
    rig.until("default/Pod/patient", |it| it["spec"]["nodeName"] == "n1").await;

    for (spec, cause) in [
        ("{namespaces: [a], tolerations: [{operator: Exists}]}", "must name a key"),
        ("{namespaces: [a], tolerations: [{key: node.kubernetes.io/not-ready}]}", "a node in trouble"),
        ("{tolerations: [{key: a}]}", "give namespaces"),
    ] {
        assert_mentions(&rig.try_create(&object("TaintRescue", "x", yaml(spec))).await.unwrap_err(), &[cause]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guards_refusal_is_reported_and_a_burst_takes_one_write_for_each_pod() {
    let mut rig = rig().await;
    let mut webhook = rig.release.webhook.take().unwrap();
    let _controller = rig.controller("").await;
    rig.create(&node("n1", json!({}), &["tests:NoSchedule"])).await;
    rig.create(&rescue("tests", "tests")).await;

    webhook.configure(&rig, yaml(SETTINGS)).await;
    rig.create(&pod("default/p0", json!({}))).await;
    assert_mentions(&rig.reason("TaintRescue/tests", "PatchRefused").await, &["default/p0", "guard"]);

    let exempt = json!({"exemptUsers": ["system:serviceaccount:berth-system:berth-controller"]});
    webhook.configure(&rig, merged(yaml(SETTINGS), &exempt)).await;
    rig.create_all((1..500).map(|index| pod(&format!("default/p{index}"), json!({})))).await;
    let is_bound = |pod: &&Value| pod["spec"]["nodeName"] == "n1";
    until(
        "500 bound pods",
        async || rig.list("default/Pod", "").await.iter().filter(is_bound).count(),
        |count| *count == 500,
    )
    .await;
    rig.reason("TaintRescue/tests", "Watching").await;
    assert_eq!(rig.proxy.writes("/pods/").len(), 500);
}
