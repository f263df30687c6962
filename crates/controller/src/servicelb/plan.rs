//! Whether a ServiceLB DaemonSet must pass through the policy again.

use berth_rules::{
    annotation,
    servicelb::{NAME_LABEL, NAMESPACE_LABEL, SOURCE_DIGEST},
    toleration::Reach,
};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Toleration};

use crate::runtime::{Identity, Key, Projection, digest};

/// A DaemonSet that k3s runs for a Service.
#[derive(Debug, Default, PartialEq)]
pub struct Balancer {
    pub identity: Identity,
    pub generation: Option<i64>,
    pub service: Key,
    stamp: Option<String>,
    tolerations: Vec<Toleration>,
}

impl Projection for Balancer {
    type Source = DaemonSet;

    fn of(DaemonSet { metadata, spec, .. }: DaemonSet) -> Option<Self> {
        let labels = metadata.labels.as_ref().filter(|_| metadata.deletion_timestamp.is_none())?;
        Some(Self {
            identity: Identity::of(&metadata),
            generation: metadata.generation,
            service: Key::new(labels.get(NAMESPACE_LABEL)?, labels.get(NAME_LABEL)?),
            stamp: metadata.annotations.and_then(|mut all| all.remove(SOURCE_DIGEST)),
            tolerations: spec?.template.spec?.tolerations.unwrap_or_default(),
        })
    }
}

/// A pass through the policy.
#[derive(Debug, PartialEq)]
pub struct Pass {
    pub stamp: String,
    /// Whether the annotation has changed. If not, the pass is worth storing only if it changes the template.
    pub is_news: bool,
}

/// `source` is the Service's annotation, or empty.
pub fn plan(balancer: &Balancer, source: &str) -> Option<Pass> {
    let stamp = digest(source);
    let is_news = balancer.stamp.as_ref() != Some(&stamp);
    // The policy may have been absent or in monitor mode at the last pass, or a guard may have been lifted since.
    let is_held = |wanted: &Toleration| balancer.tolerations.iter().any(|it| Reach::of(it).covers(Reach::of(wanted)));
    let lacks_some = || !annotation::parse(source).unwrap_or_default().iter().all(is_held);
    (is_news || lacks_some()).then_some(Pass { stamp, is_news })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const EDGE: &str = "[{key: edge, operator: Exists}]";

    #[rstest]
    #[case::never_stamped(None, "", "", Some(true))]
    #[case::edited(Some(""), "", EDGE, Some(true))]
    #[case::removed(Some(EDGE), EDGE, "", Some(true))]
    #[case::in_step(Some(EDGE), EDGE, EDGE, None)]
    #[case::stamped_while_the_policy_was_away(Some(EDGE), "", EDGE, Some(false))]
    #[case::invalid_and_seen(Some("{"), "", "{", None)]
    fn a_pass_is_planned_only_when_it_can_help(
        #[case] stamped: Option<&str>,
        #[case] held: &str,
        #[case] source: &str,
        #[case] is_news: Option<bool>,
    ) {
        let tolerations = annotation::parse(held).unwrap();
        let balancer = Balancer { stamp: stamped.map(digest), tolerations, ..Balancer::default() };
        assert_eq!(plan(&balancer, source), is_news.map(|is_news| Pass { stamp: digest(source), is_news }));
    }
}
