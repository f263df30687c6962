//! Merging grants into a pod. Each part edits the pod's own JSON and reports its changes.

mod lists;
mod node_selector;
mod required;
mod tolerations;

pub(crate) use required::MAX_AFFINITY_TERMS;
pub(crate) use tolerations::merge as tolerations;

use crate::{
    Change, Facts, Field,
    cluster::{Lookup, Lookups},
    grant::Grant,
    json::Json,
    problem::{Problem, quoted},
    settings::OnConflict,
};

pub(crate) fn merge(pod: &mut Json<'_>, grants: &[Grant], lookups: &Lookups<'_>) -> Result<Vec<Change>, Problem> {
    if grants.is_empty() {
        return Ok(Vec::new());
    }
    let pin = Pin { node: node_name(pod)?, lookups };
    let mut changes = tolerations::merge(pod, grants)?;
    changes.extend(node_selector::merge(pod, grants, &pin)?);
    changes.extend(required::merge(pod, grants, &pin)?);
    changes.extend(lists::merge_terms(pod, grants)?);
    changes.extend(lists::merge_spread(pod, grants)?);
    for field in Field::ALL.into_iter().filter(|field| changes.iter().any(|change| change.field == *field)) {
        pod.find_bounded(field.path())?;
    }
    Ok(changes)
}

pub(crate) fn node_name(pod: &mut Json<'_>) -> Result<Option<String>, Problem> {
    Ok(pod.get::<String>(&["spec", "nodeName"])?.filter(|name| !name.is_empty()))
}

/// The node that a pod names. The kubelet would fail a pod that was narrowed away from it.
struct Pin<'p> {
    node: Option<String>,
    lookups: &'p Lookups<'p>,
}

impl Pin<'_> {
    /// Whether a narrowing of `grant` goes in. If the node fails it, `Keep` leaves it out and the rest refuse the pod.
    fn admits(&self, grant: &Grant, field: &str, fits: impl Fn(&str, &Facts) -> bool) -> Result<bool, Problem> {
        let Some(name) = &self.node else { return Ok(true) };
        let fault = match self.lookups.get(&Lookup::Node(name.clone()))? {
            Some(node) if fits(name, &node) => return Ok(true),
            _ if grant.on_conflict == OnConflict::Keep => return Ok(false),
            Some(_) => "does not fit",
            None => "is unknown, so it cannot be checked against",
        };
        let message = format!("node {} {fault} the {field} of {}: remove nodeName", quoted(name), grant.source);
        Err(Problem::at("spec.nodeName", message))
    }
}
