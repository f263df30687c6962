//! Seeded pods and settings, from a vocabulary so small that they often collide.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

pub const KEYS: [&str; 3] = ["a", "b", "node.kubernetes.io/unreachable"];
pub const VALUES: [&str; 5] = ["", "x", "1", "5", "9"];
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub struct Generator(StdRng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn list(&mut self, lengths: std::ops::Range<usize>, mut item: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..self.0.random_range(lengths)).map(|_| item(self)).collect()
    }

    pub fn toleration(&mut self) -> Value {
        let key = self.pick(&KEYS);
        let mut toleration = match self.0.random_range(0..12) {
            0 => json!({"operator": "Exists"}),
            1..6 => json!({"key": key, "operator": "Exists"}),
            6..8 => json!({"key": key, "value": self.pick(&VALUES[1..])}),
            8..10 => json!({"key": key, "operator": "Equal", "value": self.pick(&VALUES[1..])}),
            _ => json!({"key": key, "operator": self.pick(&["Lt", "Gt"]), "value": self.pick(&["3", "5", "7"])}),
        };
        if let Some(effect) = self.pick(&[None, Some("NoSchedule"), Some("NoExecute"), Some("NoExecute")]) {
            toleration["effect"] = effect.into();
            if let Some(seconds) = self.pick(&[None, Some(30), Some(60), Some(300)]).filter(|_| effect == "NoExecute") {
                toleration["tolerationSeconds"] = seconds.into();
            }
        }
        toleration
    }

    fn term(&mut self) -> Value {
        let mut term = json!({"matchExpressions": self.list(1..3, |it| {
            let key = it.pick(&KEYS[..2]);
            match it.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt"]) {
                operator @ ("Exists" | "DoesNotExist") => json!({"key": key, "operator": operator}),
                operator => json!({"key": key, "operator": operator, "values": [it.pick(&VALUES[2..])]}),
            }
        })});
        if self.0.random_bool(0.2) {
            term["matchFields"] = json!([{"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}]);
        }
        term
    }

    /// The fields that a pod spec and a rule have in common.
    pub fn placement(&mut self) -> Value {
        let mut fields = json!({});
        if self.0.random_bool(0.8) {
            fields["tolerations"] = self.list(1..4, Self::toleration).into();
        }
        if self.0.random_bool(0.3) {
            fields["nodeSelector"] = json!({self.pick(&["pool", "disk"]): self.pick(&VALUES[..2])});
        }
        if self.0.random_bool(0.5) {
            fields["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": self.list(1..3, Self::term)});
        }
        if self.0.random_bool(0.3) {
            let term = json!({"topologyKey": self.pick(&KEYS), "labelSelector": {}});
            fields["affinity"][self.pick(&["podAffinity", "podAntiAffinity"])][REQUIRED] = json!([term]);
        }
        if self.0.random_bool(0.3) {
            let (key, skew) = (self.pick(&KEYS[..2]), self.pick(&[1, 2]));
            fields["topologySpreadConstraints"] =
                json!([{"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}]);
        }
        fields
    }

    pub fn settings(&mut self) -> Value {
        let mut rules = self.list(1..4, Self::placement);
        for (index, rule) in rules.iter_mut().enumerate() {
            rule["name"] = format!("r{index}").into();
            rule["onConflict"] = self.pick(&["Reject", "Keep", "Override"]).into();
        }
        json!({"rules": rules})
    }

    /// A pod with fields from a future Kubernetes, beside and inside the ones that Berth edits.
    pub fn pod(&mut self) -> Value {
        let mut spec = self.placement();
        spec["containers"] = json!([{"name": "c", "image": "x:1", "future": [1.5, null]}]);
        spec["future"] = json!({"big": 9_007_199_254_740_993_u64, "text": "\u{1b}\"é"});
        if let Some(first) = spec.pointer_mut("/tolerations/0") {
            first["future"] = true.into();
        }
        json!({"kind": "Pod", "metadata": {"labels": {"app": "x"}}, "spec": spec, "status": {"future": null}})
    }

    pub fn daemon_set(&mut self) -> Value {
        let pod = self.pod();
        json!({"kind": "DaemonSet", "spec": {"template": {"metadata": pod["metadata"], "spec": pod["spec"]}}})
    }
}
