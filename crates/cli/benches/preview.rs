//! `berth preview` on 1,000 and 10,000 Deployments, against 100 rules and 1,000 nodes.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use berth_testbed::{
    Process, median,
    objects::{node, workload},
};
use serde_json::json;

const POOLS: usize = 100;
const NODES: usize = 1000;
const ROUNDS: usize = 3;

fn main() {
    let folder = tempfile::tempdir().expect("making a folder");
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).expect("writing a file");
    let yaml = |object| format!("---\n{}", serde_saphyr::to_string(&object).expect("writing YAML"));
    let pool = |index: usize| format!("team-{}", index % POOLS);
    let rule = |name: String| json!({"name": name, "match": {"namespaces": [name]}, "nodeSelector": {"pool": name}, "tolerations": [{"key": "pool", "value": name}]});
    write("settings.yaml", yaml(json!({"rules": Vec::from_iter((0..POOLS).map(pool).map(rule))})));
    // Half the nodes are shared, so each workload both gains and loses some.
    let node = |index: usize| match index < NODES / 2 {
        true => {
            node(&format!("n{index}"), json!({"pool": pool(index)}), &[&format!("pool={}:NoSchedule", pool(index))])
        }
        false => node(&format!("n{index}"), json!({}), &[]),
    };
    write("nodes.yaml", (0..NODES).map(node).map(yaml).collect());
    let container = json!({
        "name": "app", "image": "example/app:1", "ports": [{"containerPort": 8080}],
        "env": Vec::from_iter((0..5).map(|index| json!({"name": format!("SETTING_{index}"), "value": "value"}))),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}},
    });

    for count in [1000, 10_000] {
        let deployment =
            |index| workload("Deployment", &format!("{}/w{index}", pool(index)), json!({"containers": [container]}));
        write("workloads.yaml", (0..count).map(deployment).map(yaml).collect());
        let (mut times, mut peak) = (Vec::new(), 0.0_f64);
        for round in 0..ROUNDS {
            let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
            command.args("preview -s settings.yaml -f nodes.yaml -f workloads.yaml".split(' ')).current_dir(&folder);
            let start = Instant::now();
            let process = Process::spawn(&mut command, &folder.path().join(format!("{count}-{round}.txt")));
            while let Some(mib) = process.peak_mib() {
                peak = peak.max(mib);
                sleep(Duration::from_millis(1));
            }
            times.push(start.elapsed());
            assert!(process.log().contains(&format!("{count} changed")), "the preview failed");
        }
        println!("preview of {count} workloads: {:.2?}, {peak:.0} MiB", median(times));
    }
}
