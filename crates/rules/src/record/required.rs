//! Uncrossing required node affinity, by removing requirements and terms only.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Change, Field, Problem,
    json::{Json, stored_form},
    merge::MAX_AFFINITY_TERMS,
    selector::REQUIREMENT_LISTS,
};

/// A term's expressions and fields, each in its stored form.
type Term = [Vec<String>; 2];

pub(super) fn undo<'r>(template: &mut Json<'_>, change: &'r Change) -> Result<Option<&'r Change>, Problem> {
    let path = Field::RequiredNodeAffinity.path();
    let entries = template.get_items(path)?;
    let current = entries.iter().map(|entry| Ok(term(&entry.parse()?))).collect::<Result<Vec<Term>, Problem>>()?;
    let (written, own) = (terms(Some(&change.value)), terms(change.was.as_ref()));
    if current == own || own.len() > MAX_AFFINITY_TERMS {
        return Ok(None);
    }
    let undone =
        if current == written { cut_to(&own, &current, &entries)? } else { strip(&written, &own, &current, entries)? };
    template.set(path, Json::list(undone))?;
    Ok(Some(change))
}

fn term(value: &Value) -> Term {
    REQUIREMENT_LISTS
        .map(|list| value.get(list).and_then(Value::as_array).into_iter().flatten().map(stored_form).collect())
}

fn terms(value: Option<&Value>) -> Vec<Term> {
    value.and_then(Value::as_array).into_iter().flatten().map(term).collect()
}

/// The terms are as Berth left them: each of the template's own is the start of one of them.
fn cut_to<'a>(own: &[Term], current: &[Term], entries: &[Json<'a>]) -> Result<Vec<Json<'a>>, Problem> {
    let cut = |own: &Term| {
        let index =
            current.iter().position(|term| term.iter().zip(own).all(|(list, start)| list.starts_with(start)))?;
        Some(keep(entries[index].clone(), |list, position| position < own[list].len()))
    };
    own.iter().filter_map(cut).collect()
}

/// The terms were edited since: remove the requirements that only Berth can have put there.
fn strip<'a>(
    written: &[Term],
    own: &[Term],
    current: &[Term],
    entries: Vec<Json<'a>>,
) -> Result<Vec<Json<'a>>, Problem> {
    let all = |terms: &[Term]| terms.iter().flatten().flatten().cloned().collect::<BTreeSet<String>>();
    let injected = &all(written) - &all(own);
    let (mut stripped, mut seen) = (Vec::new(), BTreeSet::new());
    for (term, entry) in current.iter().zip(entries) {
        let rest: Vec<&String> = term.iter().flatten().filter(|it| !injected.contains(*it)).collect();
        if rest.is_empty() {
            // Emptied or dropped, this alternative would close nodes that its author may have meant.
            stripped.push(entry);
        } else if seen.insert(rest) {
            stripped.push(keep(entry, |list, position| !injected.contains(&term[list][position]))?);
        }
    }
    Ok(stripped)
}

fn keep(mut term: Json<'_>, wanted: impl Fn(usize, usize) -> bool) -> Result<Json<'_>, Problem> {
    for (list, name) in REQUIREMENT_LISTS.into_iter().enumerate() {
        let items = term.get_items(&[name])?.into_iter().enumerate();
        term.set(&[name], Json::list(items.filter(|(at, _)| wanted(list, *at)).map(|(_, item)| item).collect()))?;
        term.prune(&[name])?;
    }
    Ok(term)
}
