//! Answering one admission request.

mod daemonset;
mod placement;
mod pod;
mod request;
mod service;
mod workload;

pub use request::{GroupKind, Operation, Request, User};

use crate::{
    Change, Cluster, Settings, annotation,
    cluster::Lookups,
    json::Json,
    problem::Problem,
    workload::{self as workloads, DAEMON_SET},
};

/// Berth's answer to a request.
#[derive(Debug)]
pub struct Outcome<'a> {
    /// What happens to the object.
    pub verdict: Verdict<'a>,
    /// Shown to the requester.
    pub warnings: Vec<String>,
    /// What the pod gains. For a workload that is never mutated: what its pods will gain.
    pub changes: Vec<Change>,
    /// The indices of the rules that matched.
    pub matched: Vec<usize>,
}

/// What happens to the object of a request.
#[derive(Debug)]
pub enum Verdict<'a> {
    /// It is accepted as it is.
    Unchanged,
    /// It is accepted in this form.
    Mutated(Json<'a>),
    /// It is refused for this reason.
    Refused(String),
}

/// Decides a request. `cluster` is asked only when its answer can change the outcome.
pub fn admit<'a>(request: Request<'a>, settings: &Settings<'_>, cluster: &dyn Cluster) -> Outcome<'a> {
    let lookups = Lookups::new(cluster);
    let mut review = Review {
        settings,
        lookups: &lookups,
        namespace: String::new(),
        warnings: Vec::new(),
        changes: Vec::new(),
        matched: Vec::new(),
    };
    let verdict = match review.decide(request) {
        Ok(None) => Verdict::Unchanged,
        Ok(Some(object)) => Verdict::Mutated(object),
        Err(problem) => {
            review.changes.clear();
            Verdict::Refused(problem.to_string())
        }
    };
    let warnings = review.warnings.iter().map(Problem::to_string).collect();
    Outcome { verdict, warnings, changes: review.changes, matched: review.matched }
}

/// The changed object, if it changed.
type Decision<'a> = Result<Option<Json<'a>>, Problem>;

/// One request under way.
struct Review<'r> {
    settings: &'r Settings<'r>,
    lookups: &'r Lookups<'r>,
    namespace: String,
    warnings: Vec<Problem>,
    changes: Vec<Change>,
    matched: Vec<usize>,
}

impl Review<'_> {
    fn decide<'a>(&mut self, request: Request<'a>) -> Decision<'a> {
        let GroupKind { group, kind } = &request.kind;
        let workload = workloads::find(group, kind);
        let is_core = |name: &str| group.is_empty() && kind == name;
        if request.operation == Operation::Other
            || request.sub_resource.as_ref().is_some_and(|name| !name.is_empty())
            || !(workload.is_some() || is_core("Pod") || is_core("Service"))
        {
            return Ok(None);
        }
        self.settings.check_limits().map_err(|problem| problem.under("settings"))?;

        let present = |object: Option<Json<'a>>, path: &str| {
            let mut object = object.ok_or_else(|| Problem::at(path, "is missing: send the whole AdmissionRequest"))?;
            object.expect_map().map_err(|problem| problem.under(path)).map(|()| object)
        };
        let mut object = present(request.object, "request.object")?;
        let is_update = request.operation == Operation::Update;
        let mut old = is_update.then(|| present(request.old_object, "request.oldObject")).transpose()?;
        self.namespace = match request.namespace {
            Some(namespace) => namespace,
            None => object.get_or_default(&["metadata", "namespace"])?,
        };
        let user = request.user_info.unwrap_or_default();

        if is_core("Pod") {
            return match old {
                None => self.create_pod(object, &user),
                Some(old) => self.update_pod(object, old, &user).map(|()| None),
            };
        }
        if let Some(old) = &mut old
            && (is_being_deleted(old)? || is_being_deleted(&mut object)?)
        {
            return Ok(None);
        }
        match workload {
            Some(&DAEMON_SET) => self.daemon_set(object, old),
            Some(workload) => self.workload(workload, object, old).map(|()| None),
            None => self.service(object, old).map(|()| None),
        }
    }

    /// Names the sources of the changes on the changed pod or template.
    fn mark_applied(&self, pod: &mut Json<'_>) -> Result<(), Problem> {
        let mut names: Vec<&str> = Vec::new();
        for name in self.changes.iter().flat_map(|change| &change.by).map(|source| source.name()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        pod.set(&["metadata", "annotations", annotation::APPLIED], Json::of(names.join(",")))
    }
}

fn is_being_deleted(object: &mut Json<'_>) -> Result<bool, Problem> {
    Ok(object.find(&["metadata", "deletionTimestamp"])?.is_some())
}

/// The kind of the object's controller.
fn controller_kind(object: &mut Json<'_>) -> Result<Option<String>, Problem> {
    #[derive(serde::Deserialize)]
    struct Owner {
        kind: Option<String>,
        controller: Option<bool>,
    }
    let owners: Vec<Owner> = object.get_or_default(&["metadata", "ownerReferences"])?;
    Ok(owners.into_iter().find(|owner| owner.controller == Some(true)).and_then(|owner| owner.kind))
}
