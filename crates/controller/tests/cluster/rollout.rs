use std::time::Duration;

use berth_testbed::{
    Controller, assert_mentions, images,
    objects::{merged, set_image, text},
    rig::{Rig, agent, gate},
    stays, until,
};
use serde_json::{Value, json};

use super::{A_WHILE, rig};

const GATE: &str = "default/RolloutGate/agent";
const DAEMON_SET: &str = "default/DaemonSet/agent";
const NODES: usize = 20;

async fn gated(spec: &str) -> (Rig, Controller) {
    let rig = rig().await;
    let controller = rig.controller("").await;
    rig.add_agent_nodes(NODES).await;
    rig.add_agent(NODES, Value::Null).await;
    rig.add_gate(spec).await;
    (rig, controller)
}

async fn running(rig: &Rig, image: &str) -> usize {
    rig.list("default/Pod", "app=agent")
        .await
        .iter()
        .filter(|pod| text(pod, "/spec/containers/0/image") == image)
        .count()
}

/// Waits until the gate reports on the DaemonSet's present template, for `reason`.
pub async fn reaches(rig: &Rig, reason: &str) -> Value {
    let generation = rig.get(DAEMON_SET).await["metadata"]["generation"].clone();
    let has_reached = |it: &Value| {
        it["status"]["daemonSetGeneration"] == generation && it["status"]["conditions"][0]["reason"] == reason
    };
    rig.until(GATE, has_reached).await["status"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_that_cannot_be_pulled_costs_one_pod_and_its_fix_rolls_out_unaided() {
    let (rig, _controller) = gated("{}").await;
    let census = rig.census("app=agent").await;
    assert!(rig.proxy.writes("/pods/").is_empty());

    rig.patch(DAEMON_SET, set_image(images::UNPULLABLE)).await;
    rig.until(GATE, |it| text(it, "/status/message").contains("ImagePullBackOff")).await;
    stays(A_WHILE, 1, async || running(&rig, images::UNPULLABLE).await).await;

    rig.patch(DAEMON_SET, set_image("example/app:2")).await;
    assert_eq!(reaches(&rig, "RolledOut").await["updatedAvailable"], NODES);
    assert_eq!((running(&rig, "example/app:2").await, census.fewest()), (NODES, NODES - 1));
    assert_eq!(rig.proxy.writes("/pods/").len(), NODES + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_crashes_late_stops_at_its_canary_and_is_reverted_once() {
    let rig = rig().await;
    let controller = rig.controller("").await;
    let apply =
        |image: &str| rig.kubectl("apply --server-side -f -", &merged(agent(), &set_image(image)).to_string()).unwrap();
    rig.add_agent_nodes(NODES).await;
    apply("example/app:1");
    rig.until(DAEMON_SET, |it| it["status"]["numberReady"] == NODES).await;
    rig.add_gate("{onFailure: Revert, strategy: {canary: {duration: 1m}}}").await;
    let census = rig.census("app=agent").await;

    apply(images::CRASHING);
    assert_mentions(&rig.event("Failed").await, &["restarted", "autoFail.maxRestarts"]);
    rig.event("Reverted").await;
    assert_mentions(text(&reaches(&rig, "RolledOut").await, "/message"), &["which failed"]);
    assert_eq!((running(&rig, "example/app:1").await, rig.proxy.writes("/pods/").len()), (NODES, 2));

    // GitOps applies it again, and meets no conflict.
    apply(images::CRASHING);
    assert_mentions(text(&reaches(&rig, "RevisionFailed").await, "/message"), &["failed before"]);
    stays(A_WHILE, (2, 2), async || (rig.proxy.writes("/pods/").len(), rig.proxy.writes("/daemonsets/").len())).await;
    assert_eq!(
        controller.metric(r#"berth_rollout_gate_phase{namespace="default",gate="agent",phase="Failed"}"#).await,
        1.0
    );
    assert_eq!(census.fewest(), NODES - 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_is_never_ready_is_never_promoted_and_a_healthy_one_is() {
    let (rig, _controller) = gated("strategy: {rollingUpdate: {maxUnavailable: 25%}, canary: {duration: 1s}}").await;
    rig.patch(DAEMON_SET, set_image(images::NEVER_READY)).await;
    until("the canary", async || running(&rig, images::NEVER_READY).await, |count| *count == 1).await;
    stays(2 * A_WHILE, (1, json!("Canary")), async || {
        (running(&rig, images::NEVER_READY).await, rig.get(GATE).await["status"]["phase"].take())
    })
    .await;

    let revision = rig.get(GATE).await["status"]["revision"].take();
    rig.patch(GATE, json!({"metadata": {"annotations": {"berth.dev/abort": revision}}})).await;
    rig.until(GATE, |it| it["status"]["phase"] == "Failed" && it["metadata"]["annotations"].is_null()).await;

    rig.patch(DAEMON_SET, set_image("example/app:2")).await;
    assert_eq!(reaches(&rig, "RolledOut").await["updatedAvailable"], NODES);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_already_dead_is_excused() {
    let (rig, _controller) = gated("{}").await;
    rig.set_node_ready("n7", false).await;
    rig.until(GATE, |it| it["status"]["unavailable"] == 1).await;
    rig.patch(DAEMON_SET, set_image("example/app:2")).await;
    assert_eq!(reaches(&rig, "DeadNodes").await["blocking"]["node"], "n7");
    assert!(rig.proxy.writes("/pods/").is_empty());

    rig.patch(GATE, json!({"spec": {"strategy": {"rollingUpdate": {"maxPodSchedulerFailure": 1}}}})).await;
    let status = reaches(&rig, "RolledOut").await;
    assert_eq!((running(&rig, "example/app:2").await, &status["skippedPods"][0]["node"]), (NODES - 1, &json!("n7")));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_budget_holds_while_one_of_two_leaders_is_killed_ten_times() {
    let (rig, _survivor) = gated("strategy: {rollingUpdate: {maxUnavailable: 2}}").await;
    let census = rig.census("app=agent").await;
    rig.patch(DAEMON_SET, merged(set_image("example/app:2"), &json!({"spec": {"minReadySeconds": 2}}))).await;
    for kill in 0..10 {
        let _victim = rig.controller("--leader-elect=false").await;
        let deleted = async || rig.proxy.writes("/pods/").len();
        until("the rollout to move", deleted, |count| *count > 2 * kill).await;
    }
    reaches(&rig, "RolledOut").await;
    assert_eq!((running(&rig, "example/app:2").await, census.fewest()), (NODES, NODES - 2));
    assert_eq!(rig.proxy.writes("/pods/").len(), NODES);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_cache_does_not_hide_a_pod_that_is_down() {
    let (rig, _controller) = gated("strategy: {reconcileFrequency: 8s}").await;
    rig.patch(DAEMON_SET, set_image("example/app:2")).await;
    rig.until(GATE, |it| it["status"]["updatedAvailable"] == 1).await;

    rig.proxy.freeze_watches(true);
    let updated =
        rig.list("default/Pod", "app=agent").await.into_iter().find(|it| it.to_string().contains("app:2")).unwrap();
    let path = format!("default/Pod/{}", text(&updated, "/metadata/name"));
    rig.patch_status(&path, json!({"conditions": [{"type": "Ready", "status": "False"}]})).await;
    let listed = async || rig.proxy.calls().iter().filter(|call| call.uri.contains("/pods?")).count();
    let before = listed().await;
    until("the gate's timer", listed, |count| *count > before).await;
    stays(Duration::from_secs(1), 1, async || rig.proxy.writes("/pods/").len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_that_cannot_work_names_the_fix_and_deletes_nothing() {
    let rig = rig().await;
    let _controller = rig.controller("").await;
    rig.create(&gate("agent", "paused: true")).await;
    assert_mentions(&rig.reason(GATE, "DaemonSetNotFound").await, &["no DaemonSet agent"]);

    rig.add_agent_nodes(2).await;
    rig.add_agent(2, json!({"updateStrategy": {"type": "RollingUpdate"}})).await;
    assert_mentions(&rig.reason(GATE, "WrongUpdateStrategy").await, &["OnDelete"]);
    rig.patch(
        DAEMON_SET,
        merged(set_image("example/app:2"), &json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
    )
    .await;
    rig.reason(GATE, "Paused").await;

    for (name, spec, reason, cause) in [
        ("second", "{}", "AlreadyGated", "the older gate agent"),
        ("zero", "strategy: {rollingUpdate: {maxUnavailable: 0}}", "InvalidSpec", "maxUnavailable"),
        // The schema takes this number, and the type does not.
        ("huge", "strategy: {canary: {replicas: 99999999999}}", "InvalidSpec", "spec.strategy.canary.replicas"),
    ] {
        rig.create(&gate(name, spec)).await;
        assert_mentions(&rig.reason(&format!("default/RolloutGate/{name}"), reason).await, &[cause]);
        rig.delete(&format!("default/RolloutGate/{name}")).await;
    }
    assert_mentions(
        &rig.try_create(&gate("x", "strategy: {canary: {duration: 1d}}")).await.unwrap_err(),
        &["duration"],
    );
    rig.delete(GATE).await;
    stays(A_WHILE, 2, async || running(&rig, "example/app:1").await).await;
}
