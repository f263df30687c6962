//! Everything that a rollout's plan reads.

use std::{collections::HashMap, rc::Rc, time::Duration};

use berth_api::rollout::{RolloutGateSpec, RolloutGateStatus};
use berth_rules::{
    Labels, Problem,
    fit::{Demand, Node},
};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use serde_json::Value;

use crate::runtime::{Action, Identity, Projection, controller_of, ready_since, selector_text};

const HASH_LABEL: &str = "controller-revision-hash";

/// A gate, and the cluster as it sees it.
#[derive(Clone, Copy)]
pub struct View<'v> {
    pub spec: Result<&'v RolloutGateSpec, &'v Problem>,
    pub status: &'v RolloutGateStatus,
    pub generation: i64,
    pub annotations: &'v Labels,
    /// An older gate on the same DaemonSet.
    pub rival: Option<&'v str>,
    pub fleet: &'v Fleet,
    /// By name.
    pub nodes: &'v [Rc<Node>],
    /// When this process saw pods turn Ready, by UID. A kubelet's clock may run behind.
    pub witnessed: &'v HashMap<String, Timestamp>,
}

/// A DaemonSet, and what its selector selects.
#[derive(Clone, Default)]
pub struct Fleet {
    pub daemon_set: Option<Rc<DaemonSet>>,
    pub revisions: Vec<Rc<Revision>>,
    pub pods: Vec<Rc<Pod>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub identity: Identity,
    pub generation: i64,
    /// Whether its controller has seen this generation, and so has recorded its revision.
    pub is_observed: bool,
    pub is_on_delete: bool,
    pub selector: String,
    pub demand: Demand,
    pub min_ready: Duration,
    /// The index of a revert's entry in `managedFields`.
    pub revert_claim: Option<usize>,
}

impl Projection for DaemonSet {
    type Source = apps::DaemonSet;

    fn of(apps::DaemonSet { metadata, spec, status }: apps::DaemonSet) -> Option<Self> {
        let (spec, status) = (spec.filter(|_| metadata.deletion_timestamp.is_none())?, status.unwrap_or_default());
        let mut managers = metadata.managed_fields.iter().flatten().map(|entry| entry.manager.as_deref());
        Some(Self {
            identity: Identity::of(&metadata),
            generation: metadata.generation.unwrap_or_default(),
            is_observed: status.observed_generation == metadata.generation,
            is_on_delete: spec.update_strategy.and_then(|it| it.type_).is_some_and(|name| name == "OnDelete"),
            selector: selector_text(&spec.selector).ok()?,
            demand: Demand::of_daemon_set(&spec.template.spec?),
            min_ready: Duration::from_secs(spec.min_ready_seconds.unwrap_or_default().unsigned_abs().into()),
            revert_claim: managers.position(|manager| manager == Some(Action::Revert.field_manager())),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    pub owner: String,
    pub hash: String,
    pub number: i64,
    /// As JSON, in one spelling: an upgrade of the API server can store an unchanged template differently.
    pub template: String,
}

impl Projection for Revision {
    type Source = apps::ControllerRevision;

    fn of(apps::ControllerRevision { metadata, data, revision }: apps::ControllerRevision) -> Option<Self> {
        let mut template = data?.0.pointer_mut("/spec/template")?.take();
        template.as_object_mut()?.remove("$patch");
        drop_nulls(&mut template);
        template.sort_all_objects();
        let owner = controller_of(&metadata)?;
        Some(Self {
            owner,
            hash: metadata.labels?.remove(HASH_LABEL)?,
            number: revision,
            template: template.to_string(),
        })
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(map) => map.retain(|_, child| {
            drop_nulls(child);
            !child.is_null()
        }),
        _ => {}
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub identity: Identity,
    pub owner: String,
    /// Where it runs, or is meant to.
    pub node: String,
    pub revision: String,
    pub created: Timestamp,
    pub is_terminating: bool,
    /// Whether a kubelet has reported on it.
    pub is_started: bool,
    pub ready_since: Option<Timestamp>,
    /// The most of any one container.
    pub restarts: u32,
    pub last_restart: Option<Timestamp>,
    /// Why its containers are waiting, or why it has no node.
    pub waiting: Vec<String>,
}

impl Projection for Pod {
    type Source = core::Pod;

    fn of(pod: core::Pod) -> Option<Self> {
        let ready_since = ready_since(&pod);
        let (metadata, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
        let lists = [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses];
        let containers: Vec<core::ContainerStatus> = lists.into_iter().flatten().flatten().collect();
        let ended =
            |it: &core::ContainerStatus| Some(it.last_state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0);
        let unscheduled =
            status.conditions.into_iter().flatten().filter(|it| it.type_ == "PodScheduled" && it.status == "False");
        let waiting = containers.iter().filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.clone());
        Some(Self {
            identity: Identity::of(&metadata),
            owner: controller_of(&metadata)?,
            node: spec.node_name.clone().or_else(|| pinned_node(&spec))?,
            revision: metadata.labels.and_then(|mut labels| labels.remove(HASH_LABEL)).unwrap_or_default(),
            created: metadata.creation_timestamp?.0,
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_started: !containers.is_empty(),
            ready_since,
            restarts: containers.iter().map(|it| it.restart_count.unsigned_abs()).max().unwrap_or_default(),
            last_restart: containers.iter().filter(|it| it.restart_count > 0).filter_map(ended).max(),
            waiting: waiting.chain(unscheduled.filter_map(|it| it.reason)).collect(),
        })
    }
}

/// The DaemonSet controller names a new pod's node in its affinity.
fn pinned_node(spec: &core::PodSpec) -> Option<String> {
    let mut fields = Demand::of(spec).required?.into_iter().flat_map(|term| term.match_fields).flatten();
    fields.find(|it| it.operator == "In")?.values?.pop()
}
