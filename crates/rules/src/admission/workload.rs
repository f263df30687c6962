//! Workloads other than DaemonSets: never mutated, but judged as their pods will be.

use super::{Review, controller_kind, placement::Site};
use crate::{
    Problem, annotation,
    json::{Dotted, Json},
    workload::Workload,
};

impl Review<'_> {
    pub(super) fn workload(
        &mut self,
        kind: &Workload,
        mut object: Json<'_>,
        old: Option<Json<'_>>,
    ) -> Result<(), Problem> {
        // Its controller's own template was judged, and its pods will be.
        if controller_kind(&mut object)?.is_some() {
            return Ok(());
        }
        self.warn_of_misplaced_annotation(kind, &mut object)?;
        let Some(template) = object.find(kind.template)? else { return Ok(()) };
        if let Some(mut old) = old
            && old.find(kind.template)?.is_some_and(|stored| stored.same_as(template))
        {
            return Ok(());
        }
        self.place(template, Site { path: kind.template, owner_kind: Some(kind.pod_owner), ..Site::default() })
    }

    pub(super) fn warn_of_misplaced_annotation(
        &mut self,
        kind: &Workload,
        object: &mut Json<'_>,
    ) -> Result<(), Problem> {
        if self.settings.sources.pod_annotation && object.annotation(annotation::TOLERATIONS)?.is_some() {
            self.warnings.push(Problem::at(
                annotation::path(annotation::TOLERATIONS),
                format!("has no effect on a {}: move it to {}.metadata.annotations", kind.kind, Dotted(kind.template)),
            ));
        }
        Ok(())
    }
}
