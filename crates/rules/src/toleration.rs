//! Tolerations as sets of taints.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use crate::{
    Field, Json, Problem,
    problem::printable,
    validation::{Checked, require},
};

/// Keeps new pods off a node.
pub const NO_SCHEDULE: &str = "NoSchedule";
/// Also evicts the pods that run there.
pub const NO_EXECUTE: &str = "NoExecute";
/// Every effect that a taint can have.
pub const EFFECTS: [&str; 3] = [NO_SCHEDULE, "PreferNoSchedule", NO_EXECUTE];

/// The prefix of the taints that Kubernetes sets for a node's condition.
pub const CONDITION_PREFIX: &str = "node.kubernetes.io/";
/// The taints of a node that is down.
pub const NODE_DOWN_KEYS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// The taint of a cordoned node.
pub const CORDON_KEY: &str = "node.kubernetes.io/unschedulable";
pub(crate) const MEMORY_PRESSURE_KEY: &str = "node.kubernetes.io/memory-pressure";
const DEFAULT_SECONDS: i64 = 300;
/// Each is compared with each guard and each grant.
const MAX_IN_POD: usize = 2048;

/// The taints that a toleration tolerates, or that a guard protects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach<'t> {
    /// `None` is any key.
    key: Option<&'t str>,
    values: Values<'t>,
    /// `None` is any effect.
    effect: Option<&'t str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Values<'t> {
    Any,
    Exactly(&'t str),
    /// The integers strictly between two bounds: `Lt` and `Gt`.
    Between(i128, i128),
    /// An operator newer than Berth. It may tolerate any value, and is sure to tolerate none.
    Unknown,
}

const BELOW_ALL: i128 = i64::MIN as i128 - 1;
const ABOVE_ALL: i128 = i64::MAX as i128 + 1;

impl<'t> Reach<'t> {
    /// What `toleration` tolerates. Its timer plays no part.
    pub fn of(toleration: &'t Toleration) -> Self {
        let value = toleration.value.as_deref().unwrap_or_default();
        let values = match (non_empty(&toleration.operator), integer(value)) {
            (None | Some("Equal"), _) => Values::Exactly(value),
            (Some("Exists"), _) => Values::Any,
            (Some("Lt"), Some(bound)) => Values::Between(BELOW_ALL, bound),
            (Some("Gt"), Some(bound)) => Values::Between(bound, ABOVE_ALL),
            _ => Values::Unknown,
        };
        Self { key: non_empty(&toleration.key), values, effect: non_empty(&toleration.effect) }
    }

    /// Exactly one taint.
    pub fn of_taint(taint: &'t Taint) -> Self {
        Self::of_pattern(&taint.key, Some(taint.value.as_deref().unwrap_or_default()), Some(&taint.effect))
    }

    pub(crate) fn of_pattern(key: &'t str, value: Option<&'t str>, effect: Option<&'t str>) -> Self {
        Self { key: Some(key), values: value.map_or(Values::Any, Values::Exactly), effect }
    }

    /// Whether every taint of `other` is in this set.
    pub fn covers(self, other: Self) -> bool {
        (self.key.is_none() || self.key == other.key)
            && (self.effect.is_none() || self.effect == other.effect)
            && self.values.covers(other.values)
    }

    /// The taints that are in both sets, if there are any.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let narrower = |a: Option<&'t str>, b: Option<&'t str>| match (a, b) {
            (Some(a), Some(b)) if a != b => None,
            _ => Some(a.or(b)),
        };
        Some(Self {
            key: narrower(self.key, other.key)?,
            effect: narrower(self.effect, other.effect)?,
            values: self.values.overlap(other.values)?,
        })
    }

    /// Whether `tolerations` cover this set between them. Each effect may be covered by another one.
    pub(crate) fn is_covered_by<'g>(self, tolerations: impl Iterator<Item = &'g Toleration> + Clone) -> bool {
        let covered = |part: Self| tolerations.clone().any(|toleration| Reach::of(toleration).covers(part));
        match self.effect {
            Some(_) => covered(self),
            None => EFFECTS.iter().all(|effect| covered(Self { effect: Some(effect), ..self })),
        }
    }
}

impl Values<'_> {
    fn covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Exactly(mine), Self::Exactly(theirs)) => mine == theirs,
            (Self::Between(low, high), Self::Exactly(value)) => integer(value).is_some_and(|n| low < n && n < high),
            (Self::Between(low, high), Self::Between(from, to)) => low <= from && to <= high,
            _ => false,
        }
    }

    fn overlap(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Any | Self::Unknown, values) | (values, Self::Any | Self::Unknown) => Some(values),
            (Self::Between(a, b), Self::Between(c, d)) => {
                let (low, high) = (a.max(c), b.min(d));
                (low + 1 < high).then_some(Self::Between(low, high))
            }
            (one @ Self::Exactly(_), values) | (values, one @ Self::Exactly(_)) => values.covers(one).then_some(one),
        }
    }
}

/// A 64-bit integer in the one spelling that Kubernetes takes: no plus sign and no leading zeros.
pub(crate) fn integer(text: &str) -> Option<i128> {
    let canonical = text == "0" || text.strip_prefix('-').unwrap_or(text).starts_with(|c| matches!(c, '1'..='9'));
    canonical.then(|| text.parse::<i64>().ok().map(i128::from)).flatten()
}

pub(crate) fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(crate) fn of_pod(pod: &mut Json<'_>) -> Result<Vec<Toleration>, Problem> {
    let tolerations: Vec<Toleration> = pod.get_or_default(Field::Tolerations.path())?;
    check_count(tolerations.len()).map(|()| tolerations)
}

pub(crate) fn check_count(count: usize) -> Checked {
    require(count <= MAX_IN_POD, "spec.tolerations", format_args!("{count} are more than the limit of {MAX_IN_POD}"))
}

/// Whether one of `tolerations` tolerates `taint`.
pub fn tolerate(tolerations: &[Toleration], taint: &Taint) -> bool {
    let taint = Reach::of_taint(taint);
    tolerations.iter().any(|toleration| Reach::of(toleration).covers(taint))
}

/// Tolerates `key` with `effect`, whatever the value.
pub fn exists(key: &str, effect: &str) -> Toleration {
    Toleration {
        key: (!key.is_empty()).then(|| key.to_owned()),
        operator: Some("Exists".to_owned()),
        effect: Some(effect.to_owned()),
        ..Toleration::default()
    }
}

/// The timers that the API server gives to a pod that has none of its own for these taints.
pub fn default_timers() -> [Toleration; 2] {
    NODE_DOWN_KEYS.map(|key| Toleration { toleration_seconds: Some(DEFAULT_SECONDS), ..exists(key, NO_EXECUTE) })
}

pub(crate) fn is_default_timer(toleration: &Toleration) -> bool {
    toleration.toleration_seconds == Some(DEFAULT_SECONDS)
        && NODE_DOWN_KEYS.iter().any(|key| Reach::of(toleration) == Reach::of_pattern(key, None, Some(NO_EXECUTE)))
}

/// What the DaemonSet controller adds to each of its pods.
pub fn added_to_daemon_pods(host_network: bool) -> Vec<Toleration> {
    let no_schedule =
        ["node.kubernetes.io/disk-pressure", MEMORY_PRESSURE_KEY, "node.kubernetes.io/pid-pressure", CORDON_KEY]
            .into_iter()
            .chain(host_network.then_some("node.kubernetes.io/network-unavailable"))
            .map(|key| exists(key, NO_SCHEDULE));
    NODE_DOWN_KEYS.map(|key| exists(key, NO_EXECUTE)).into_iter().chain(no_schedule).collect()
}

/// A toleration on one line, as YAML that can be pasted into a pod.
pub fn describe(toleration: &Toleration) -> String {
    let text = |name: &str, field: &Option<String>| non_empty(field).map(|text| format!("{name}: {}", printable(text)));
    let fields = [
        text("key", &toleration.key),
        text("operator", &toleration.operator),
        non_empty(&toleration.value).map(|value| format!("value: \"{}\"", printable(value))),
        text("effect", &toleration.effect),
        toleration.toleration_seconds.map(|seconds| format!("tolerationSeconds: {seconds}")),
    ];
    format!("{{{}}}", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// A taint as `kubectl taint` writes it.
pub fn describe_taint(taint: &Taint) -> String {
    describe_pattern(&taint.key, non_empty(&taint.value), Some(&taint.effect))
}

pub(crate) fn describe_pattern(key: &str, value: Option<&str>, effect: Option<&str>) -> String {
    let suffix = |mark: char, text: Option<&str>| text.map(|t| format!("{mark}{}", printable(t))).unwrap_or_default();
    format!("{}{}{}", printable(key), suffix('=', value), suffix(':', effect))
}
