use berth_testbed::{
    Bed, Controller, assert_mentions,
    objects::{load_balancer, node, pod, servicelb_daemon_set, set_image, text},
    read,
    rig::{gate, rescue},
    stays, until,
};
use serde_json::{Value, json};

use super::{A_WHILE, PROGRAM, colocation::install_example, rig};

const LEASE: &str = "berth-system/Lease/berth-controller";

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_crd_or_grant_is_named_until_it_is_there() {
    let bed = Bed::start().await;
    let values = json!({"policy": {"enabled": false}, "controller": {"replicas": 0, "loops": {"colocation": false}}});
    let kubeconfig = bed.kubeconfig(&bed.install_chart(&values).await.token);
    let controller = Controller::spawn(&bed, PROGRAM, &kubeconfig, "--log-format=json");
    let causes = ["the CRD taintrescues.berth.dev is not installed", "create deployments", "update colocations/status"];
    let names_all = |response: &String| causes.iter().all(|cause| response.contains(cause));
    assert_mentions(&until("the causes", async || controller.get("/readyz").await, names_all).await, &[" 503 "]);
    assert_mentions(&controller.process.log(), &causes);
    assert!(controller.process.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert_mentions(&controller.get("/healthz").await, &[" 200 "]);

    bed.install_crds().await;
    Controller::spawn(&bed, PROGRAM, &kubeconfig, "--loops=rescue,rollout").ready().await;
    let granted =
        Bed::render_chart_text(&json!({"policy": {"enabled": false}, "controller": {"replicas": 0}})).unwrap();
    bed.kubectl("apply -f -", &granted).unwrap();
    controller.ready().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_replica_leads_and_hands_over_on_sigterm() {
    let rig = rig().await;
    let mut first = rig.controller("").await;
    until("a leader", async || first.metric("berth_leader").await, |leads| *leads == 1.0).await;
    let holder = text(&rig.get(LEASE).await, "/spec/holderIdentity").to_owned();
    let second = rig.controller("").await;
    rig.create(&rescue("tests", "tests")).await;
    rig.reason("TaintRescue/tests", "Watching").await;
    assert_eq!((second.metric("berth_leader").await, second.metric("berth_reconciles_total").await), (0.0, 0.0));

    assert!(first.process.terminate().success());
    assert_ne!(text(&rig.get(LEASE).await, "/spec/holderIdentity"), holder);
    rig.create(&rescue("more", "more")).await;
    rig.reason("TaintRescue/more", "Watching").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_controller_writes_nothing_and_heartbeats_wake_nothing() {
    let rig = rig().await;
    let controller = rig.controller("").await;
    rig.add_agent_nodes(2).await;
    rig.add_agent(2, Value::Null).await;
    rig.add_gate("{}").await;
    rig.create(&rescue("tests", "tests")).await;
    rig.create(&servicelb_daemon_set("default", "web")).await;
    install_example(&rig).await;
    tokio::time::sleep(A_WHILE).await;

    let activity = async || (rig.proxy.writes("").len(), controller.metric("berth_reconciles_total").await);
    let before = activity().await;
    rig.create(&pod("default/unrelated", json!({"nodeName": "n0"}))).await;
    for second in 0..10 {
        let heartbeat =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("2026-01-01T00:00:0{second}Z")});
        rig.patch_status("Node/n0", json!({"conditions": [heartbeat]})).await;
    }
    stays(A_WHILE, before, activity).await;

    drop(controller);
    let _successor = rig.controller("--leader-elect=false").await;
    stays(A_WHILE, before.0, async || rig.proxy.writes("").len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_logs_each_action_and_stores_nothing() {
    let rig = rig().await;
    rig.add_agent_nodes(2).await;
    rig.add_agent(2, Value::Null).await;
    rig.patch("default/DaemonSet/agent", set_image("example/app:2")).await;
    rig.add_control_plane_node("cp-1").await;
    rig.kubectl("apply -f -", &read("examples/cert-agent.yaml")).unwrap();
    rig.create_all([
        gate("agent", "{}"),
        rescue("tests", "tests"),
        node("t", json!({"pool": "tests"}), &["tests:NoSchedule"]),
        pod("default/waiting", json!({"nodeSelector": {"pool": "tests"}})),
        load_balancer("default/web", Value::Null),
        servicelb_daemon_set("default", "web"),
    ])
    .await;

    let controller = rig.controller("--dry-run").await;
    let has_all = |log: &String| ["Rescued", "Placed", "PodDeleted", "ServiceSynced"].iter().all(|it| log.contains(it));
    until("the log", async || controller.process.log(), has_all).await;
    stays(A_WHILE, 0, async || rig.proxy.writes("").len()).await;
    assert!(
        rig.list("default/Pod", "app=agent")
            .await
            .iter()
            .all(|it| it.to_string().contains("app:1") && it["metadata"]["deletionTimestamp"].is_null())
    );
    assert_eq!(rig.get(LEASE).await, Value::Null);
}
