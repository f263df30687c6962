//! Adding `nodeSelector` keys.

use std::collections::BTreeMap;

use serde_json::json;

use super::Pin;
use crate::{
    Change, Field, Labels, Source,
    grant::Grant,
    json::Json,
    problem::{Problem, printable, quoted},
    settings::OnConflict,
};

pub(super) fn merge(pod: &mut Json<'_>, grants: &[Grant], pin: &Pin<'_>) -> Result<Vec<Change>, Problem> {
    let winners = winners(grants);
    if winners.is_empty() {
        return Ok(Vec::new());
    }
    let mut selector: Labels = pod.get_or_default(Field::NodeSelector.path())?;
    let mut changes = Vec::new();
    for (index, grant) in grants.iter().enumerate() {
        let mut pairs = Vec::new();
        for (key, value) in grant.node_selector.iter().filter(|(key, _)| winners.get(key) == Some(&index)) {
            match (selector.get(key).filter(|own| *own != value), grant.on_conflict) {
                (Some(own), OnConflict::Reject) => return Err(conflict(grant, key, value, own)),
                (Some(_), OnConflict::Keep) => {}
                _ => pairs.push((key, value)),
            }
        }
        let fits = |labels: &Labels| pairs.iter().all(|(key, value)| labels.get(*key) == Some(value));
        if pairs.is_empty() || !pin.admits(grant, "nodeSelector", |_, node| fits(&node.labels))? {
            continue;
        }
        for (key, value) in pairs {
            let was = selector.insert(key.clone(), value.clone());
            if was.as_ref() != Some(value) {
                changes.push(Change {
                    by: vec![grant.source.clone()],
                    field: Field::NodeSelector,
                    value: json!({ key: value }),
                    was: was.map(|was| json!({ key: was })),
                });
            }
        }
    }
    if !changes.is_empty() {
        pod.set(Field::NodeSelector.path(), Json::of(selector))?;
    }
    Ok(changes)
}

/// The grant that decides each key: the last, except that nothing displaces a namespace's selector.
fn winners(grants: &[Grant]) -> BTreeMap<&String, usize> {
    let mut winners = BTreeMap::new();
    for (index, grant) in grants.iter().enumerate() {
        for key in grant.node_selector.keys() {
            let winner = winners.entry(key).or_insert(index);
            if grants[*winner].source != Source::NamespaceAnnotations {
                *winner = index;
            }
        }
    }
    winners
}

fn conflict(grant: &Grant, key: &str, value: &str, own: &str) -> Problem {
    Problem::at(
        format!("spec.nodeSelector[{}]", printable(key)),
        format!("{} requires {}, not {}: remove the key, or use that value", grant.source, quoted(value), quoted(own)),
    )
}
