//! What one rule or annotation gives to a pod.

use k8s_openapi::api::core::v1::{Affinity, NodeSelectorTerm, Toleration, TopologySpreadConstraint};

use crate::{
    Labels, Problem, Source,
    settings::{OnConflict, Rule},
};

pub(crate) struct Grant {
    pub source: Source,
    pub on_conflict: OnConflict,
    pub tolerations: Vec<Toleration>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub spread: Vec<TopologySpreadConstraint>,
}

impl Grant {
    pub fn of_annotation(source: Source, tolerations: Vec<Toleration>, node_selector: Labels) -> Self {
        Self {
            source,
            on_conflict: OnConflict::Reject,
            tolerations,
            node_selector,
            affinity: Affinity::default(),
            spread: Vec::new(),
        }
    }

    pub fn of_rule(rule: &Rule<'_>) -> Result<Self, Problem> {
        Ok(Self {
            source: Source::Rule(rule.name.to_string()),
            on_conflict: rule.on_conflict,
            tolerations: rule.tolerations.get()?,
            node_selector: rule.node_selector.get()?,
            affinity: rule.affinity.get()?,
            spread: rule.topology_spread_constraints.get()?,
        })
    }

    pub fn required_terms(&self) -> Option<&[NodeSelectorTerm]> {
        let required = &self.affinity.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution;
        required.as_ref().map(|selector| selector.node_selector_terms.as_slice())
    }
}
