//! The library's tests, which run natively and on wasm32.

mod annotations;
mod fit;
mod generate;
mod properties;
mod settings;
mod tolerations;

use berth_rules::{Cluster, Facts, Lookup, Request, Settings, Verdict, admit};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { strict_booleans: true }).unwrap()
}

struct NoLookups;

impl Cluster for NoLookups {
    fn get(&self, lookup: &Lookup) -> Result<Option<Facts>, String> {
        panic!("{lookup} was looked up")
    }
}

/// The mutated object, if any, or the reason for refusal.
fn submit(settings: &Value, object: &Value, old: Option<&Value>) -> Result<Option<Value>, String> {
    let group = if object["kind"] == "Pod" { "" } else { "apps" };
    let operation = if old.is_some() { "UPDATE" } else { "CREATE" };
    let kind = json!({"group": group, "kind": object["kind"]});
    let request =
        json!({"kind": kind, "operation": operation, "namespace": "team", "object": object, "oldObject": old});
    let (request, settings) = (request.to_string(), settings.to_string());
    let request: Request = serde_json::from_str(&request).unwrap();
    match admit(request, &Settings::checked(&settings).unwrap(), &NoLookups).verdict {
        Verdict::Unchanged => Ok(None),
        Verdict::Mutated(object) => Ok(Some(object.parse().unwrap())),
        Verdict::Refused(reason) => Err(reason),
    }
}
