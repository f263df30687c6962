//! The record, in a DaemonSet's template, of what Berth injected there.
//!
//! Whoever edits the DaemonSet can edit the record, so nothing that it holds ever reaches a stored template: it can
//! only cause removals. Its entries may also be gone from the template, since `kubectl apply` replaces whole lists.

mod authored;
mod required;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Change, Field, Labels, Problem, annotation,
    change::DEFAULT_SCHEDULER,
    json::{Dotted, Json, stored_form, to_value},
    problem::Under,
};

/// The annotation that holds the record.
pub const ANNOTATION: &str = "berth.dev/injected";
const VERSION: u32 = 1;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    pub changes: Vec<Change>,
}

/// What becomes of a value that replaced one of the template's own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overridden {
    /// Put the recorded original back. The result is for comparing and deciding, never for storing.
    Restore,
    Remove,
}

impl Record {
    /// An unreadable record lists nothing, so what it listed is judged as the template's own.
    pub fn read(template: &Json<'_>) -> Result<Option<Self>, Problem> {
        let text = template.clone().annotation(ANNOTATION)?;
        Ok(text.and_then(|text| serde_json::from_str::<Self>(&text).ok()).filter(|record| record.version == VERSION))
    }

    pub fn write(template: &mut Json<'_>, changes: &[Change]) -> Result<(), Problem> {
        let text = to_value(Self { version: VERSION, changes: changes.to_vec() }).to_string();
        let path = ["metadata", "annotations", ANNOTATION];
        template.set(&path, Json::new(text))?;
        template.find_bounded(&path).map(drop)
    }

    /// Takes the injections and Berth's annotations out of `template`. Returns those that were still there.
    pub fn take_back(&self, template: &mut Json<'_>, overridden: Overridden) -> Result<Vec<&Change>, Problem> {
        let mut found = Vec::new();
        for field in Field::ALL {
            let changes: Vec<&Change> = self.changes.iter().filter(|change| change.field == field).collect();
            let Some(first) = changes.first() else { continue };
            let undone = match field {
                Field::NodeSelector | Field::Annotations | Field::Labels => {
                    take_back_keys(template, changes, overridden)?
                }
                _ if Field::NAMES.contains(&field) => {
                    Vec::from_iter(take_back_name(template, first, overridden)?.then_some(*first))
                }
                Field::RequiredNodeAffinity => Vec::from_iter(required::take_back(template, first)?.then_some(*first)),
                _ => take_back_entries(template, field, changes, overridden)?,
            };
            if !undone.is_empty() {
                template.prune(field.path())?;
            }
            found.extend(undone);
        }
        for name in [ANNOTATION, annotation::APPLIED] {
            if template.annotation(name)?.is_some() {
                template.remove(&["metadata", "annotations", name])?;
                template.prune(&["metadata", "annotations"])?;
            }
        }
        Ok(found)
    }

    /// The template as its author wrote it, for comparing.
    fn without_injections<'a>(&self, template: &Json<'a>) -> Result<Json<'a>, Problem> {
        let mut intent = template.clone();
        self.take_back(&mut intent, Overridden::Restore)?;
        for path in Field::ALL.map(Field::path).into_iter().chain([["metadata", "annotations"].as_slice()]) {
            intent.prune(path)?;
        }
        Ok(intent)
    }
}

/// Whether two pod templates are equal once Berth's injections are removed.
pub fn same_intent(incoming: &Json<'_>, stored: &Json<'_>) -> Result<bool, Problem> {
    let (incoming, stored) = (&mut incoming.clone(), &mut stored.clone());
    if !has_same_bulk(incoming, stored) {
        return Ok(false);
    }
    if incoming.same_as(stored) {
        return Ok(true);
    }
    let stored_record = Record::read(stored)?.unwrap_or_default();
    let intent = stored_record.without_injections(stored)?;
    if let Some(own_record) = Record::read(incoming)?.filter(|record| *record != stored_record) {
        return Ok(own_record.without_injections(incoming)?.same_as(&intent));
    }
    // `kubectl replace` drops the record, and may keep what it listed.
    Ok(stored_record.without_injections(incoming)?.same_as(&intent)
        // The manifest itself holds no injection, though an entry of its own may look like one.
        || Record::default().without_injections(incoming)?.same_as(&intent))
}

/// Berth edits none of these, and they are most of a large template. One comparison of them spares several.
pub(crate) fn has_same_bulk<'a>(template: &mut Json<'a>, stored: &mut Json<'a>) -> bool {
    ["containers", "initContainers", "volumes"].into_iter().all(|field| {
        match (template.find(&["spec", field]), stored.find(&["spec", field])) {
            (Ok(Some(ours)), Ok(Some(theirs))) => ours.same_as(theirs),
            _ => true,
        }
    })
}

fn take_back_keys<'r>(
    template: &mut Json<'_>,
    changes: Vec<&'r Change>,
    overridden: Overridden,
) -> Result<Vec<&'r Change>, Problem> {
    let Some(path) = changes.first().map(|change| change.field.path()) else { return Ok(changes) };
    let mut map: Labels =
        template.find(path)?.map(|map| map.parse()).transpose().under(Dotted(path))?.unwrap_or_default();
    let mut found = Vec::new();
    // Backwards, since one grant may have set a key that another removed.
    for change in changes.into_iter().rev() {
        let Some((key, value)) = change.value.as_object().and_then(|pair| pair.iter().next()) else { continue };
        if map.get(key).map(String::as_str) != value.as_str() {
            continue;
        }
        match change.was.as_ref().and_then(|was| was.get(key)?.as_str()) {
            Some(was) if overridden == Overridden::Restore => map.insert(key.clone(), was.to_owned()),
            _ => map.remove(key),
        };
        found.push(change);
    }
    if !found.is_empty() {
        template.set(path, Json::new(map))?;
    }
    Ok(found)
}

/// Returns whether the template held the name.
fn take_back_name(template: &mut Json<'_>, change: &Change, overridden: Overridden) -> Result<bool, Problem> {
    let path = change.field.path();
    if template.get::<Value>(path)?.as_ref() != Some(&change.value) {
        return Ok(false);
    }
    match &change.was {
        Some(was) if overridden == Overridden::Restore => template.set(path, was.clone().into())?,
        Some(_) if change.field == Field::SchedulerName => template.set(path, Json::new(DEFAULT_SCHEDULER))?,
        _ => template.remove(path)?,
    }
    Ok(true)
}

fn take_back_entries<'r>(
    template: &mut Json<'_>,
    field: Field,
    changes: Vec<&'r Change>,
    overridden: Overridden,
) -> Result<Vec<&'r Change>, Problem> {
    // Entries that look alike are recorded in the order of the list.
    let mut recorded: BTreeMap<String, VecDeque<&Change>> = BTreeMap::new();
    for change in changes {
        recorded.entry(stored_form(&change.value)).or_default().push_back(change);
    }
    let (mut kept, mut found) = (Vec::new(), Vec::new());
    for mut entry in template.get_items(field.path())? {
        let Some(change) = recorded.get_mut(&stored_form(&entry.parse::<Value>()?)).and_then(VecDeque::pop_front)
        else {
            kept.push(entry);
            continue;
        };
        found.push(change);
        match (&change.was, overridden) {
            (Some(was), Overridden::Restore) => kept.push(was.clone().into()),
            // The toleration is the template's own. Only its timer was Berth's.
            (Some(_), Overridden::Remove) if field == Field::Tolerations => {
                entry.remove(&["tolerationSeconds"])?;
                kept.push(entry);
            }
            _ => {}
        }
    }
    if !found.is_empty() {
        template.set(field.path(), Json::list(kept))?;
    }
    Ok(found)
}
