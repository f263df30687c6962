//! DaemonSets: their controller picks nodes from the template, so mutating their pods would come too late.

use super::{Decision, Review, placement::Site, service::ServiceGrant};
use crate::{
    Change, Problem,
    json::{Dotted, Json},
    problem::Under,
    record::{Record, Replaced, same_intent},
    workload::DAEMON_SET,
};

const TEMPLATE: &[&str] = DAEMON_SET.template;

impl Review<'_> {
    pub(super) fn daemon_set<'a>(&mut self, mut object: Json<'a>, old: Option<Json<'a>>) -> Decision<'a> {
        self.warn_of_misplaced_annotation(&DAEMON_SET, &mut object)?;
        let Some(incoming) = object.find(TEMPLATE)?.cloned() else { return Ok(None) };
        let stored = old.map(|mut old| old.find(TEMPLATE).map(|template| template.cloned())).transpose()?.flatten();
        let service = self.service_grant(&mut object, stored.as_ref())?;

        // Any answer but the stored template would start a rollout that nobody asked for.
        let stored_if_same = |template: &Json<'a>| -> Result<Option<Json<'a>>, Problem> {
            let Some(stored) = &stored else { return Ok(None) };
            Ok(is_unchanged(template, stored, service.as_ref()).under(Dotted(TEMPLATE))?.then(|| stored.clone()))
        };
        let template = if let Some(stored) = stored_if_same(&incoming)? {
            stored
        } else {
            // Placing replaces the record, which may have been all that differed.
            let placed = self.place_afresh(&incoming, service.as_ref())?;
            stored_if_same(&placed)?.unwrap_or(placed)
        };
        if template.same_as(&incoming) {
            return Ok(None);
        }
        object.set(TEMPLATE, template)?;
        Ok(Some(object))
    }

    fn place_afresh<'a>(&mut self, incoming: &Json<'a>, service: Option<&ServiceGrant>) -> Result<Json<'a>, Problem> {
        let site = Site { path: TEMPLATE, owner_kind: Some(DAEMON_SET.pod_owner), is_daemon_set: true, service };
        let record = Record::of(&mut incoming.clone()).under(Dotted(TEMPLATE))?.unwrap_or_default();
        let mut template = incoming.clone();
        let taken_back = record.take_back(&mut template, Replaced::Restore).under(Dotted(TEMPLATE))?;
        let restored: Vec<&Change> = taken_back.into_iter().filter(|change| change.is_override()).collect();

        // Values from the record may stand in the template only if each is overridden again at once.
        let earlier_warnings = self.warnings.len();
        let placed = self.place(&mut template, site);
        let is_overridden =
            |old: &&Change| self.changes.iter().any(|new| (new.field, &new.was) == (old.field, &old.was));
        if restored.is_empty() || (placed.is_ok() && restored.iter().all(is_overridden)) {
            placed?;
        } else {
            self.warnings.truncate(earlier_warnings);
            self.warnings.push(Problem::at(
                Dotted(TEMPLATE).to_string(),
                "values that Berth had overridden were removed: apply your manifest again to restore your own",
            ));
            template = incoming.clone();
            record.take_back(&mut template, Replaced::Remove)?;
            self.place(&mut template, site)?;
        }

        if !self.changes.is_empty() {
            self.mark_applied(&mut template)?;
            Record::write(&mut template, &self.changes)?;
        }
        Ok(template)
    }
}

impl Change {
    /// Required affinity also records what was there, but only ever adds to it.
    fn is_override(&self) -> bool {
        self.was.is_some() && self.field != crate::Field::RequiredNodeAffinity
    }
}

fn is_unchanged(incoming: &Json<'_>, stored: &Json<'_>, service: Option<&ServiceGrant>) -> Result<bool, Problem> {
    Ok(same_intent(incoming, stored)? && !service.map_or(Ok(false), |service| service.has_changed_since(stored))?)
}
