//! Timers that have no effect: Kubernetes takes `tolerationSeconds` from the first toleration that matches a taint.

use berth_rules::{
    Outcome, Problem, Settings, Source, annotation,
    toleration::{NO_EXECUTE, Reach, describe},
};
use k8s_openapi::api::core::v1::Toleration;
use serde_json::json;

use super::{
    inventory::Shape,
    pods::{Pod, is_reset_in_daemon_pods},
};

/// The tolerations that one source asks for.
type Wish = (Source, Vec<Toleration>);

pub struct Timers {
    of_rules: Vec<Wish>,
    reads_annotation: bool,
}

impl Timers {
    pub fn of(settings: &Settings<'_>) -> Result<Self, Problem> {
        let wishes = settings.rules.iter().map(|it| Ok((Source::Rule(it.name.to_string()), it.tolerations.get()?)));
        Ok(Self {
            of_rules: wishes.collect::<Result<_, Problem>>()?,
            reads_annotation: settings.sources.pod_annotation,
        })
    }

    /// A warning for each timer that `pod`, as admitted, was granted in vain.
    pub fn shadowed(&self, pod: &Pod, outcome: &Outcome<'_>, shape: Shape) -> Vec<String> {
        let text = pod.json["metadata"]["annotations"][annotation::TOLERATIONS].as_str();
        let annotated = text.filter(|_| self.reads_annotation).and_then(|text| annotation::parse(text).ok());
        let annotated = annotated.map(|tolerations| (Source::PodAnnotation, tolerations));

        let mut warnings = Vec::new();
        for (source, listed) in annotated.iter().chain(outcome.matched.iter().map(|&rule| &self.of_rules[rule])) {
            for wanted in listed.iter().filter(|it| it.effect.as_deref() == Some(NO_EXECUTE)) {
                let Some(first) = first_match(pod, wanted, listed) else { continue };
                let cause = if first.toleration_seconds != wanted.toleration_seconds {
                    let granted = outcome.changes.iter().find(|change| change.value == json!(first));
                    match granted.and_then(|change| change.by.first()) {
                        Some(other) => format!("{} of {other} comes first", describe(first)),
                        None => format!("the pod's own {} comes first", describe(first)),
                    }
                } else if shape.is_daemon_set() && first.toleration_seconds.is_some() && is_reset_in_daemon_pods(first)
                {
                    "the DaemonSet controller removes it from its pods".to_owned()
                } else {
                    continue;
                };
                let taint = wanted.key.as_deref().filter(|key| !key.is_empty()).unwrap_or("every taint");
                warnings.push(format!("the timer of {source} for {taint} is shadowed: {cause}"));
            }
        }
        warnings
    }
}

/// The toleration that decides `wanted`'s timer. A narrower one from the same list is an exception, made on purpose.
fn first_match<'p>(pod: &'p Pod, wanted: &Toleration, listed: &[Toleration]) -> Option<&'p Toleration> {
    let reach = Reach::of(wanted);
    let is_exception = |it: &Toleration| listed.contains(it) && !Reach::of(it).covers(reach);
    pod.tolerations().iter().find(|it| Reach::of(it).overlap(reach).is_some() && !is_exception(it))
}
