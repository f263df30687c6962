//! A diagnosis in words.

use berth_rules::toleration::describe;

use super::{
    diagnosis::{Diagnosis, State},
    fix::Fix,
};
use crate::output::{ASIDE, BAD, CAUTION, GOOD, PLAIN, Page, Report, TITLE, count, flow, some_of};

impl Report for Diagnosis {
    fn write(&self, page: &mut Page) {
        page.line(TITLE, format_args!("Pod {}/{} {}", self.namespace, self.name, self.headline()));
        for cause in &self.waiting_for {
            page.line(CAUTION, format_args!("  waiting for {cause}"));
        }
        if !self.open.is_empty() {
            write_nodes(&self.open, page);
            page.line(GOOD, "  is open");
        }
        for group in &self.closed {
            write_nodes(&group.nodes, page);
            for reason in &group.reasons {
                page.line(BAD, format_args!("  {}", reason.message));
            }
        }
        if let Some(fix) = &self.fix {
            page.blank_line();
            write_fix(fix, page);
        }
        if !self.not_modelled.is_empty() {
            page.blank_line();
            page.span(CAUTION, "Not checked: ").line(PLAIN, self.not_modelled.join(", "));
        }
        // The scheduler's summary adds something only where the model may fall short.
        let is_in_doubt = self.state == State::Fits || !self.not_modelled.is_empty();
        if let Some(message) = self.scheduler_message.as_ref().filter(|_| is_in_doubt) {
            page.blank_line();
            page.line(ASIDE, format_args!("The scheduler last said: {message}"));
        }
    }
}

impl Diagnosis {
    fn headline(&self) -> String {
        let total = self.open.len() + self.closed.iter().map(|group| group.nodes.len()).sum::<usize>();
        match self.state {
            State::Bound => format!("is already on the node {}", self.node.as_deref().unwrap_or_default()),
            State::Terminating => "is being deleted, so it will not be scheduled".to_owned(),
            State::Gated => "is held back by a scheduling gate".to_owned(),
            State::Unschedulable if total == 0 => "has nowhere to go: there are no nodes".to_owned(),
            State::Fits | State::Unschedulable => format!("fits {} of {}", self.open.len(), count(total, "node")),
        }
    }
}

fn write_nodes(names: &[String], page: &mut Page) {
    page.blank_line();
    page.line(PLAIN, some_of(names));
}

fn write_fix(fix: &Fix, page: &mut Page) {
    page.line(TITLE, format_args!("Smallest fix, for {}", some_of(&fix.nodes)));
    for step in &fix.steps {
        page.line(PLAIN, format_args!("  {step}"));
    }
    let Some(rule) = &fix.rule else { return };
    let tolerations: Vec<String> = fix.tolerations.iter().map(describe).collect();
    page.line(PLAIN, "  add to the pod's tolerations:");
    for toleration in &tolerations {
        page.line(GOOD, format_args!("    - {toleration}"));
    }
    page.line(PLAIN, "  or to Berth's rules, for new pods like it:");
    page.line(GOOD, format_args!("    - name: {}", rule["name"].as_str().unwrap_or_default()));
    page.line(GOOD, format_args!("      match: {}", flow(&rule["match"])));
    page.line(GOOD, format_args!("      tolerations: [{}]", tolerations.join(", ")));
}
