use berth_rules::{
    fit::{Demand, Node},
    toleration::{EFFECTS, Reach, tolerate},
};
use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde_json::{Value, from_value, json};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use crate::{
    generate::{Generator, KEYS, VALUES},
    submit,
};

const SEEDS: u64 = 1000;

/// Runs `check` on the settings, the object and the result, for each seed whose object is mutated.
fn for_each_mutation(object: fn(&mut Generator) -> Value, check: impl Fn(&mut Generator, &Value, &Value, &Value)) {
    let mut mutated = 0;
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        let (settings, before) = (generator.settings(), object(&mut generator));
        if let Ok(Some(after)) = submit(&settings, &before, None) {
            check(&mut generator, &settings, &before, &after);
            mutated += 1;
        }
    }
    assert!(mutated > SEEDS / 2, "only {mutated} objects were mutated");
}

fn every_taint() -> Vec<Taint> {
    let mut taints = Vec::new();
    for key in KEYS.iter().chain(&["other"]) {
        for value in VALUES.iter().chain(&["other", "0", "2", "3", "4", "6", "7", "8", "05"]) {
            taints.extend(
                EFFECTS.map(|effect| from_value(json!({"key": key, "value": value, "effect": effect})).unwrap()),
            );
        }
    }
    taints
}

fn tolerations(fields: &Value) -> Vec<Toleration> {
    from_value::<Option<_>>(fields["tolerations"].clone()).unwrap().unwrap_or_default()
}

#[test]
fn a_second_pass_changes_nothing() {
    for object in [Generator::pod, Generator::daemon_set] {
        for_each_mutation(object, |_, settings, before, after| {
            assert_eq!(submit(settings, after, None), Ok(None), "{settings}\n{before}\n{after}");
        });
    }
}

#[test]
fn a_second_pass_over_an_update_changes_nothing() {
    for_each_mutation(Generator::daemon_set, |_, settings, manifest, placed| {
        let annotated = |annotations: Value| {
            let mut daemon_set = placed.clone();
            daemon_set["spec"]["template"]["metadata"]["annotations"] = annotations;
            daemon_set
        };
        let unrecorded = annotated(manifest["spec"]["template"]["metadata"]["annotations"].clone());
        let emptied = annotated(json!({"berth.dev/injected": r#"{"version":1,"changes":[]}"#}));
        for (incoming, stored) in
            [(manifest, &unrecorded), (&emptied, placed), (placed, &unrecorded), (placed, manifest)]
        {
            if let Ok(Some(after)) = submit(settings, incoming, Some(stored)) {
                assert_eq!(submit(settings, &after, Some(stored)), Ok(None), "{settings}\n{incoming}\n{stored}");
            }
        }
    });
}

#[test]
fn unrelated_and_unknown_fields_survive() {
    for_each_mutation(Generator::pod, |_, _, before, after| {
        let unrelated = |pod: &Value| {
            let mut pod = pod.clone();
            for field in ["tolerations", "nodeSelector", "affinity", "topologySpreadConstraints"] {
                pod["spec"][field] = Value::Null;
            }
            pod["metadata"]["annotations"]["berth.dev/applied"] = Value::Null;
            pod
        };
        assert_eq!(unrelated(before), unrelated(after));

        // The pod's own tolerations stay, in order, whatever happens to their timers.
        let untimed = |pod: &Value| {
            let mut list = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
            list.iter_mut().for_each(|toleration| toleration["tolerationSeconds"] = Value::Null);
            list.into_iter()
        };
        let mut rest = untimed(after);
        assert!(untimed(before).all(|own| rest.any(|it| it == own)), "{before}\n{after}");
    });
}

#[test]
fn a_node_fits_merged_affinity_exactly_when_it_fitted_every_side() {
    let labels = [None, Some("1"), Some("5"), Some("9")];
    let mut nodes = Vec::new();
    for (a, b) in labels.iter().flat_map(|a| labels.iter().map(move |b| (a, b))) {
        let labels = [("a", a), ("b", b)].into_iter().filter_map(|(key, value)| Some((key.into(), (*value)?.into())));
        nodes.extend(["n1", "n2"].map(|name| Node {
            name: name.into(),
            labels: labels.clone().collect(),
            ..Node::default()
        }));
    }
    let demand = |fields: &Value| Demand::of(&from_value(json!({"affinity": fields["affinity"]})).unwrap());
    for_each_mutation(Generator::pod, |_, settings, before, after| {
        let sides: Vec<Demand> =
            settings["rules"].as_array().unwrap().iter().chain([&before["spec"]]).map(demand).collect();
        let merged = demand(&after["spec"]);
        for node in &nodes {
            assert_eq!(merged.fits(node), sides.iter().all(|side| side.fits(node)), "{settings}\n{before}\n{node:?}");
        }
    });
}

#[test]
fn the_result_tolerates_exactly_what_the_pod_or_a_rule_did() {
    let taints = every_taint();
    for_each_mutation(Generator::pod, |_, settings, before, after| {
        let sides = settings["rules"].as_array().unwrap().iter().chain([&before["spec"]]);
        let (sides, merged): (Vec<Toleration>, _) =
            (sides.flat_map(tolerations).collect(), tolerations(&after["spec"]));
        for taint in &taints {
            assert_eq!(tolerate(&merged, taint), tolerate(&sides, taint), "{settings}\n{before}\n{taint:?}");
        }
    });
}

#[test]
fn cover_and_overlap_agree_with_the_taints_themselves() {
    let (taints, mut generator) = (every_taint(), Generator::new(1));
    for _ in 0..SEEDS {
        let [a, b]: [[Toleration; 1]; 2] = std::array::from_fn(|_| [from_value(generator.toleration()).unwrap()]);
        let mut of_b = taints.iter().filter(|taint| tolerate(&b, taint));
        assert_eq!(Reach::of(&a[0]).covers(Reach::of(&b[0])), of_b.clone().all(|it| tolerate(&a, it)), "{a:?} {b:?}");
        assert_eq!(
            Reach::of(&a[0]).overlap(Reach::of(&b[0])).is_some(),
            of_b.any(|it| tolerate(&a, it)),
            "{a:?} {b:?}"
        );
    }
}

#[test]
fn applying_a_daemon_set_again_keeps_the_stored_template_under_any_settings() {
    for_each_mutation(Generator::daemon_set, |generator, _, manifest, stored| {
        // `kubectl apply` replaces the lists and leaves the record; `kubectl replace` drops the record too.
        let mut applied = manifest.clone();
        applied["spec"]["template"]["metadata"] = stored["spec"]["template"]["metadata"].clone();
        for incoming in [manifest, &applied, stored] {
            let result = submit(&generator.settings(), incoming, Some(stored)).unwrap();
            assert_eq!(result.as_ref().unwrap_or(incoming), stored, "{incoming}");
        }
    });
}

#[test]
fn an_edited_daemon_set_gives_back_every_injection() {
    for_each_mutation(Generator::daemon_set, |_, _, manifest, stored| {
        let record = stored["spec"]["template"]["metadata"]["annotations"]["berth.dev/injected"].as_str().unwrap();
        let changes = serde_json::from_str::<Value>(record).unwrap()["changes"].as_array().cloned().unwrap();
        if changes.iter().any(|change| change.get("was").is_some() && change["field"] != "requiredNodeAffinity") {
            return;
        }
        let edit = |daemon_set: &Value| {
            let mut edited = daemon_set.clone();
            edited["spec"]["template"]["spec"]["containers"][0]["image"] = "x:2".into();
            edited
        };
        assert_eq!(submit(&json!({}), &edit(stored), Some(stored)), Ok(Some(edit(manifest))), "{stored}");
    });
}
