//! Telling which recorded injections a DaemonSet's author has since written into the manifest.
//!
//! The evidence can be forged. That is safe: what it keeps is judged as the template's own.

use serde_json::Value;

use super::{ANNOTATION, Record};
use crate::{
    Change, Field, Json, Problem,
    json::stored_form,
    managed_fields::{self, Entry},
    workload::DAEMON_SET,
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const RECORD_PATH: [&str; 3] = ["metadata", "annotations", ANNOTATION];

impl Record {
    /// Forgets what `kubectl apply` last sent, and what `field_manager` applies on the server in this request.
    /// A manifest that holds the record is an export, which shows nothing of its author.
    pub(crate) fn forget_authored(
        &mut self,
        daemon_set: &mut Json<'_>,
        field_manager: Option<&str>,
    ) -> Result<(), Problem> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let last_applied = daemon_set.annotation(LAST_APPLIED).ok().flatten();
        let manifest: Value = last_applied.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        if at(&manifest, &RECORD_PATH).is_null() {
            self.changes.retain(|change| !is_in_manifest(change, at(&manifest, change.field.path())));
        }
        let Some(field_manager) = field_manager else { return Ok(()) };
        for mut entry in managed_fields::entries(daemon_set)? {
            if entry.is_apply && entry.manager == field_manager && owned(&mut entry, &RECORD_PATH).is_none() {
                self.changes.retain(|change| {
                    !owned(&mut entry, managed_path(change.field)).is_some_and(|names| is_owned(change, &names))
                });
            }
        }
        Ok(())
    }
}

/// A required node affinity is atomic, so `managedFields` stops above its terms.
fn managed_path(field: Field) -> &'static [&'static str] {
    let path = field.path();
    if field == Field::RequiredNodeAffinity { &path[..path.len() - 1] } else { path }
}

fn at<'v>(daemon_set: &'v Value, path: &[&str]) -> &'v Value {
    DAEMON_SET.template.iter().chain(path).fold(daemon_set, |parent, key| &parent[key])
}

fn owned(entry: &mut Entry<'_>, path: &[&str]) -> Option<Vec<String>> {
    entry.owned_under(&[DAEMON_SET.template, path].concat()).ok().flatten()
}

fn is_in_manifest(change: &Change, written: &Value) -> bool {
    let injected = stored_form(&change.value);
    match written {
        Value::Array(entries) if change.field != Field::RequiredNodeAffinity => {
            entries.iter().any(|entry| stored_form(entry) == injected)
        }
        Value::Object(_) => holds(written, &change.value),
        _ => stored_form(written) == injected,
    }
}

/// `names` are those that a manager owns within the change's field.
fn is_owned(change: &Change, names: &[String]) -> bool {
    let names = names.iter();
    match change.field {
        Field::Annotations | Field::Labels => {
            names.filter_map(|name| name.strip_prefix("f:")).any(|key| change.value.get(key).is_some())
        }
        Field::TopologySpreadConstraints => {
            let mut keys = names.filter_map(|name| serde_json::from_str(name.strip_prefix("k:")?).ok());
            keys.any(|key: Value| holds(&change.value, &key))
        }
        // The other fields are applied whole.
        _ => true,
    }
}

fn holds(map: &Value, part: &Value) -> bool {
    part.as_object().is_some_and(|part| part.iter().all(|(key, value)| map.get(key) == Some(value)))
}
