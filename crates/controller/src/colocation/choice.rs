//! Which node the agent belongs on.

use std::{cmp::Reverse, time::Duration};

use berth_rules::fit::Node;
use jiff::Timestamp;

use super::view::Anchor;
use crate::runtime::Clock;

/// How long a readiness blip or an anchor's restart is waited out.
const GRACE: Duration = Duration::from_secs(30);
const LEAVING_TAINTS: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "node.kubernetes.io/out-of-service"];

/// What is wrong with a node, as a place for the agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Gone,
    Cordoned,
    Leaving,
    NotReady,
    NoAnchor,
}

impl Trouble {
    fn of(node: Option<&Node>) -> Option<Self> {
        let Some(node) = node.filter(|node| !node.deleting) else { return Some(Self::Gone) };
        if node.cordoned {
            Some(Self::Cordoned)
        } else if node.taints.iter().any(|taint| LEAVING_TAINTS.contains(&&*taint.key)) {
            Some(Self::Leaving)
        } else {
            (!node.ready).then_some(Self::NotReady)
        }
    }

    fn may_pass(self) -> bool {
        matches!(self, Self::NotReady | Self::NoAnchor)
    }

    /// Completes "node N …".
    pub fn words(self) -> &'static str {
        match self {
            Self::Gone => "is gone or being deleted",
            Self::Cordoned => "is cordoned",
            Self::Leaving => "is tainted for removal",
            Self::NotReady => "is not Ready",
            Self::NoAnchor => "has no Running anchor",
        }
    }
}

/// An anchor, and its node if that is known.
pub type Candidate<'v> = (&'v Anchor, Option<&'v Node>);

/// Where the agent is.
#[derive(Clone, Copy)]
pub struct Present<'v> {
    pub name: &'v str,
    pub node: Option<&'v Node>,
    /// When its node's trouble was first seen.
    pub troubled_since: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Choice<'v> {
    pub node: &'v str,
    /// `None` if there is none on the node. The Deployment is then left as it is.
    pub anchor: Option<&'v Anchor>,
    pub trouble: Option<Trouble>,
    /// Whether a healthy node is there to move to, once the grace ends.
    pub has_refuge: bool,
    /// What drove the agent from its last node.
    pub fled: Option<Trouble>,
}

/// `None` if the agent has never been placed, and there is no anchor.
pub fn choose<'v>(present: Option<Present<'v>>, candidates: &[Candidate<'v>], clock: &Clock) -> Option<Choice<'v>> {
    let rank = |(anchor, node): &&Candidate<'v>| (Trouble::of(*node).is_some(), Reverse(anchor.created), &anchor.name);
    let best = candidates.iter().min_by_key(rank).map(|(anchor, node)| Choice {
        node: &anchor.node,
        anchor: Some(anchor),
        trouble: Trouble::of(*node),
        has_refuge: false,
        fled: None,
    });
    let Some(present) = present else { return best };

    let anchor = candidates.iter().filter(|(anchor, _)| anchor.node == present.name).min_by_key(rank).map(|it| it.0);
    let trouble = Trouble::of(present.node).or(anchor.is_none().then_some(Trouble::NoAnchor));
    let is_lasting = |trouble: Trouble| {
        !trouble.may_pass() || clock.has_passed(present.troubled_since.unwrap_or(clock.now()), GRACE)
    };
    Some(match best.filter(|best| best.trouble.is_none()) {
        Some(refuge) if trouble.is_some_and(is_lasting) => Choice { fled: trouble, ..refuge },
        refuge => Choice { node: present.name, anchor, trouble, has_refuge: refuge.is_some(), fled: None },
    })
}

#[cfg(test)]
mod tests {
    use berth_testbed::objects::{merged, node};
    use rstest::rstest;
    use serde_json::{from_value, json};

    use super::*;
    use crate::runtime::Projection;

    /// `fleet` lists `node:anchor's age in minutes[:trouble]`. An age of `-` is a node with no anchor.
    fn chosen(fleet: &str, present: Option<(&str, u64)>) -> Option<String> {
        let now = Timestamp::from_second(1_000_000).unwrap();
        let (mut nodes, mut anchors) = (Vec::new(), Vec::new());
        for entry in fleet.split_whitespace() {
            let parts: Vec<&str> = entry.split(':').collect();
            let change = match parts.get(2).copied() {
                None | Some("missing") => json!({}),
                Some("cordoned") => json!({"spec": {"unschedulable": true}}),
                Some("down") => json!({"status": {"conditions": []}}),
                Some("deleting") => json!({"metadata": {"deletionTimestamp": now}}),
                Some(key) => json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}),
            };
            if !entry.ends_with("missing") {
                nodes.extend(Node::of(from_value(merged(node(parts[0], json!({}), &[]), &change)).unwrap()));
            }
            anchors.extend(parts[1].parse().map(|age| Anchor {
                name: format!("cm-{}", parts[0]),
                node: parts[0].into(),
                created: now - Duration::from_mins(age),
                ..Anchor::default()
            }));
        }
        let find = |name: &str| nodes.iter().find(|node| node.name == name);
        let candidates: Vec<Candidate<'_>> = anchors.iter().map(|anchor| (anchor, find(&anchor.node))).collect();
        let present = present.map(|(name, seconds)| Present {
            name,
            node: find(name),
            troubled_since: Some(now - Duration::from_secs(seconds)),
        });
        choose(present, &candidates, &Clock::at(now)).map(|choice| choice.node.to_owned())
    }

    /// The first five are Pinniped's table. It takes a node that it cannot find for an error; here that is unhealthy.
    #[rstest]
    #[case::no_running_anchor("a:-", None)]
    #[case::ties_go_by_name("c:60 a:60 b:120", Some("a"))]
    #[case::a_cordoned_newest_is_passed_over("c:30:cordoned b:60 a:120", Some("b"))]
    #[case::all_cordoned_takes_the_newest("c:120:cordoned b:60:cordoned a:61:cordoned d:-", Some("b"))]
    #[case::no_node_known_takes_the_newest("a:60:missing b:30:missing", Some("b"))]
    #[case::not_ready("a:1:down b:60", Some("b"))]
    #[case::being_deleted("a:1:deleting b:60", Some("b"))]
    #[case::autoscaler("a:1:ToBeDeletedByClusterAutoscaler b:60", Some("b"))]
    #[case::karpenter("a:1:karpenter.sh/disrupted b:60", Some("b"))]
    #[case::out_of_service("a:1:node.kubernetes.io/out-of-service b:60", Some("b"))]
    #[case::other_taints_are_no_trouble("a:1:node-role.kubernetes.io/control-plane b:60", Some("a"))]
    fn first_placement(#[case] fleet: &str, #[case] node: Option<&str>) {
        assert_eq!(chosen(fleet, None).as_deref(), node);
    }

    #[rstest]
    #[case::not_for_a_newer_anchor("a:60 b:1", 999, "a")]
    #[case::at_once_for_a_cordon("a:1:cordoned b:60", 0, "b")]
    #[case::at_once_for_a_deleted_node("a:1:missing b:60", 0, "b")]
    #[case::not_for_a_blip("a:1:down b:60", 29, "a")]
    #[case::after_the_grace("a:1:down b:60", 31, "b")]
    #[case::not_for_an_anchors_restart("a:- b:60", 29, "a")]
    #[case::for_a_lost_anchor("a:- b:60", 31, "b")]
    #[case::not_to_an_unhealthy_node("a:60:cordoned b:1:down", 999, "a")]
    #[case::not_without_any_anchor("a:-:cordoned b:-", 999, "a")]
    fn moving_from_a(#[case] fleet: &str, #[case] troubled_for: u64, #[case] node: &str) {
        assert_eq!(chosen(fleet, Some(("a", troubled_for))).as_deref(), Some(node));
    }
}
