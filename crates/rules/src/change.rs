//! What Berth did to a pod, and on whose behalf.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::problem::quoted;

pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(crate) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// One injection. A DaemonSet's record stores these, so the JSON form is a stable format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Who asked for it. Only required node affinity can have several sources.
    pub by: Vec<Source>,
    /// Where it went.
    pub field: Field,
    /// The list entry, the `{key: value}` of a selector, or all the terms of required node affinity.
    pub value: Value,
    /// What it replaced, in the same form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<Value>,
}

/// Where a grant comes from, in order of rising precedence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// `berth.dev/tolerations` on the pod.
    PodAnnotation,
    /// The ServiceLB annotation of a Service.
    #[serde(rename = "serviceLB")]
    ServiceLb,
    /// Annotations of the pod's namespace.
    NamespaceAnnotations,
    /// A rule, by name.
    Rule(String),
}

impl Source {
    /// A rule's name, or the source's switch in the settings.
    pub fn name(&self) -> &str {
        match self {
            Self::PodAnnotation => "podAnnotation",
            Self::ServiceLb => "serviceLB",
            Self::NamespaceAnnotations => "namespaceAnnotations",
            Self::Rule(name) => name,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PodAnnotation => f.write_str("the pod's annotation"),
            Self::ServiceLb => f.write_str("the Service's annotation"),
            Self::NamespaceAnnotations => f.write_str("the namespace's annotation"),
            Self::Rule(name) => write!(f, "rule {}", quoted(name)),
        }
    }
}

/// The parts of a pod that Berth changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "`Field::path` says it all")]
pub enum Field {
    Tolerations,
    NodeSelector,
    RequiredNodeAffinity,
    PreferredNodeAffinity,
    RequiredPodAffinity,
    PreferredPodAffinity,
    RequiredPodAntiAffinity,
    PreferredPodAntiAffinity,
    TopologySpreadConstraints,
}

impl Field {
    /// Every field.
    pub const ALL: [Self; 9] = [
        Self::Tolerations,
        Self::NodeSelector,
        Self::RequiredNodeAffinity,
        Self::PreferredNodeAffinity,
        Self::RequiredPodAffinity,
        Self::PreferredPodAffinity,
        Self::RequiredPodAntiAffinity,
        Self::PreferredPodAntiAffinity,
        Self::TopologySpreadConstraints,
    ];

    /// Where the field is in a pod or a pod template.
    pub fn path(self) -> &'static [&'static str] {
        match self {
            Self::Tolerations => &["spec", "tolerations"],
            Self::NodeSelector => &["spec", "nodeSelector"],
            Self::RequiredNodeAffinity => &["spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"],
            Self::PreferredNodeAffinity => &["spec", "affinity", "nodeAffinity", PREFERRED],
            Self::RequiredPodAffinity => &["spec", "affinity", "podAffinity", REQUIRED],
            Self::PreferredPodAffinity => &["spec", "affinity", "podAffinity", PREFERRED],
            Self::RequiredPodAntiAffinity => &["spec", "affinity", "podAntiAffinity", REQUIRED],
            Self::PreferredPodAntiAffinity => &["spec", "affinity", "podAntiAffinity", PREFERRED],
            Self::TopologySpreadConstraints => &["spec", "topologySpreadConstraints"],
        }
    }
}
