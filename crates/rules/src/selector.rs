//! Label selectors and node selector terms.

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use crate::{Labels, problem::printable};

/// The one node field that a term can select on.
pub const NODE_NAME_FIELD: &str = "metadata.name";

/// Whether `labels` fit `selector`. An empty selector fits everything.
pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().flatten().all(|expression| {
            holds(&expression.operator, &expression.values, labels.get(&expression.key).map(String::as_str))
        })
}

/// Whether `selector` asks for nothing.
pub fn is_empty(selector: &LabelSelector) -> bool {
    selector.match_labels.iter().flatten().next().is_none()
        && selector.match_expressions.iter().flatten().next().is_none()
}

/// Whether a node fits `term`. An empty term fits no node.
pub fn term_fits(term: &NodeSelectorTerm, name: &str, labels: &Labels) -> bool {
    let [expressions, fields] = requirements(term);
    !is_empty_term(term)
        && expressions.iter().all(|it| holds(&it.operator, &it.values, labels.get(&it.key).map(String::as_str)))
        && fields.iter().all(|it| holds(&it.operator, &it.values, (it.key == NODE_NAME_FIELD).then_some(name)))
}

/// A term's `matchExpressions` and `matchFields`.
pub(crate) fn requirements(term: &NodeSelectorTerm) -> [&[NodeSelectorRequirement]; 2] {
    [&term.match_expressions, &term.match_fields].map(|list| list.as_deref().unwrap_or_default())
}

/// The field names of what [`requirements`] returns.
pub(crate) const REQUIREMENT_LISTS: [&str; 2] = ["matchExpressions", "matchFields"];

pub(crate) fn is_empty_term(term: &NodeSelectorTerm) -> bool {
    requirements(term).iter().all(|list| list.is_empty())
}

/// Equality that takes absent and empty values alike, as the API server does.
pub(crate) fn same_requirement(a: &NodeSelectorRequirement, b: &NodeSelectorRequirement) -> bool {
    a.key == b.key
        && a.operator == b.operator
        && a.values.as_deref().unwrap_or_default() == b.values.as_deref().unwrap_or_default()
}

/// Required node affinity on one line, such as `zone In (a, b) and gpu Exists, or spot Exists`.
pub fn describe_terms(terms: &[NodeSelectorTerm]) -> String {
    let requirement = |it: &NodeSelectorRequirement| match it.values.as_deref() {
        None | Some([]) => printable(&format!("{} {}", it.key, it.operator)),
        Some(values) => printable(&format!("{} {} ({})", it.key, it.operator, values.join(", "))),
    };
    let term = |term: &NodeSelectorTerm| match requirements(term).concat().as_slice() {
        [] => "an empty term".to_owned(),
        all => all.iter().map(requirement).collect::<Vec<_>>().join(" and "),
    };
    terms.iter().map(term).collect::<Vec<_>>().join(", or ")
}

fn holds(operator: &str, values: &Option<Vec<String>>, actual: Option<&str>) -> bool {
    let values = values.as_deref().unwrap_or_default();
    let listed = || actual.is_some_and(|actual| values.iter().any(|value| value == actual));
    let ordering = || match values {
        [bound] => Some(actual?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
        _ => None,
    };
    match operator {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => ordering().is_some_and(|ordering| ordering.is_gt()),
        "Lt" => ordering().is_some_and(|ordering| ordering.is_lt()),
        _ => false,
    }
}
