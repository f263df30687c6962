//! ANDing required node affinity. Terms are alternatives, so appending one would widen the pod instead.

use k8s_openapi::api::core::v1::NodeSelectorTerm;
use serde_json::json;

use super::Pin;
use crate::{
    Change, Field, Problem,
    grant::Grant,
    json::{Dotted, Json, MAX_FIELD_BYTES, to_value},
    selector::{REQUIREMENT_LISTS, is_empty_term, requirements, same_requirement, term_fits},
};

pub(crate) const MAX_AFFINITY_TERMS: usize = 256;

/// One term of the result.
#[derive(Clone, Default)]
struct Crossed<'t> {
    /// The pod's term that it starts with, and that term's index.
    own: Option<(usize, &'t NodeSelectorTerm)>,
    added: Vec<&'t NodeSelectorTerm>,
    bytes: usize,
}

impl Crossed<'_> {
    fn contains(&self, term: &NodeSelectorTerm) -> bool {
        let parts = || self.own.iter().map(|(_, own)| own).chain(&self.added);
        requirements(term).iter().enumerate().all(|(list, wanted)| {
            wanted
                .iter()
                .all(|it| parts().flat_map(|part| requirements(part)[list]).any(|has| same_requirement(has, it)))
        })
    }

    fn stays_under(&self, rule: &[NodeSelectorTerm]) -> bool {
        self.own.is_some_and(|(_, own)| is_empty_term(own)) || rule.iter().any(|term| self.contains(term))
    }
}

pub(super) fn merge(pod: &mut Json<'_>, grants: &[Grant], pin: &Pin<'_>) -> Result<Option<Change>, Problem> {
    let mut narrowing = Vec::new();
    for (grant, terms) in grants.iter().filter_map(|grant| Some((grant, grant.required_terms()?))) {
        if pin.admits(grant, "required node affinity", |name, node| {
            terms.iter().any(|it| term_fits(it, name, &node.labels))
        })? {
            narrowing.push((grant, terms));
        }
    }
    if narrowing.is_empty() {
        return Ok(None);
    }

    let path = Field::RequiredNodeAffinity.path();
    let has_own = pod.find(&path[..path.len() - 1])?.is_some();
    let own_json = pod.get_items(path)?;
    let own: Vec<NodeSelectorTerm> = pod.get_or_default(path)?;
    let start =
        |(index, term)| Crossed { own: Some((index, term)), added: Vec::new(), bytes: own_json[index].text().len() };
    let mut terms = if has_own { own.iter().enumerate().map(start).collect() } else { vec![Crossed::default()] };
    let mut by = Vec::new();
    for (grant, rule) in narrowing {
        if !terms.iter().all(|term| term.stays_under(rule)) {
            terms = cross(terms, rule).ok_or_else(|| too_large(grant))?;
            by.push(grant.source.clone());
        }
    }
    if by.is_empty() {
        return Ok(None);
    }

    let written = Json::list(terms.iter().map(|term| to_json(term, &own_json)).collect::<Result<_, _>>()?);
    let was = has_own.then(|| to_value(&own));
    let change = Change { by, field: Field::RequiredNodeAffinity, value: written.parse()?, was };
    pod.set(path, written)?;
    Ok(Some(change))
}

/// `None` past the limits. A pod's term is copied for each of a rule's, so a few terms can be too many bytes.
fn cross<'t>(terms: Vec<Crossed<'t>>, rule: &'t [NodeSelectorTerm]) -> Option<Vec<Crossed<'t>>> {
    let sizes: Vec<usize> = rule.iter().map(|term| Json::of(term).text().len()).collect();
    let mut crossed = Vec::new();
    for term in terms {
        if term.stays_under(rule) {
            crossed.push(term);
        } else {
            crossed.extend(rule.iter().zip(&sizes).map(|(added, size)| Crossed {
                own: term.own,
                added: [term.added.as_slice(), &[added]].concat(),
                bytes: term.bytes + size,
            }));
        }
        if crossed.len() > MAX_AFFINITY_TERMS {
            return None;
        }
    }
    (crossed.iter().map(|term| term.bytes).sum::<usize>() <= MAX_FIELD_BYTES).then_some(crossed)
}

fn too_large(grant: &Grant) -> Problem {
    Problem::at(
        Dotted(Field::RequiredNodeAffinity.path()).to_string(),
        format!(
            "crossed with {}, these pass the limit of {MAX_AFFINITY_TERMS} terms or 256 KiB: use fewer",
            grant.source
        ),
    )
}

fn to_json<'a>(term: &Crossed<'_>, own: &[Json<'a>]) -> Result<Json<'a>, Problem> {
    let mut json = term.own.map_or_else(|| json!({}).into(), |(index, _)| own[index].clone());
    for (list, name) in REQUIREMENT_LISTS.into_iter().enumerate() {
        let added: Vec<Json<'a>> = term.added.iter().flat_map(|part| requirements(part)[list]).map(Json::of).collect();
        if !added.is_empty() {
            let all = [json.get_items(&[name])?, added].concat();
            json.set(&[name], Json::list(all))?;
        }
    }
    Ok(json)
}
