//! Whether a pod or a Service fits a `match`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};
use wildmatch::WildMatch;

use crate::{
    Labels,
    cluster::Lookups,
    json::Json,
    problem::{Problem, Under},
    selector::{self, selects},
    settings::{Match, Rule, Settings},
};

/// Who asks for a placement.
pub(crate) struct Subject {
    pub namespace: String,
    /// `None` for a Service, which only namespace fields can fit.
    pub pod: Option<PodFacts>,
}

pub(crate) struct PodFacts {
    labels: Labels,
    service_account: String,
    owner_kind: Option<String>,
    pub resources: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Container {
    resources: Option<Box<Resources>>,
}

#[derive(Deserialize)]
struct Resources {
    requests: Option<BTreeMap<String, IgnoredAny>>,
    limits: Option<BTreeMap<String, IgnoredAny>>,
}

impl Subject {
    pub fn service(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), pod: None }
    }

    /// Reads only those facts that `settings` can ask about.
    pub fn pod(
        namespace: &str,
        pod: &mut Json<'_>,
        owner_kind: Option<&str>,
        settings: &Settings<'_>,
    ) -> Result<Self, Problem> {
        let asks = |about: fn(&Match) -> bool| settings.matches().any(about);
        let mut facts = PodFacts {
            labels: Labels::new(),
            service_account: "default".to_owned(),
            owner_kind: owner_kind.map(str::to_owned),
            resources: BTreeSet::new(),
        };
        if asks(|it| it.pod_selector.is_some()) {
            facts.labels = pod.get_or_default(&["metadata", "labels"])?;
        }
        if asks(|it| it.service_account_names.is_some()) {
            // The first is a deprecated alias, which the second overrules.
            for field in ["serviceAccount", "serviceAccountName"] {
                if let Some(name) = pod.get::<String>(&["spec", field])?.filter(|name| !name.is_empty()) {
                    facts.service_account = name;
                }
            }
        }
        if asks(|it| it.resources.is_some()) || settings.sources.namespace_annotations {
            for list in ["containers", "initContainers"] {
                // These may pass the limit on a field: scripts are written in them, and are skipped here.
                let Some(containers) = pod.find(&["spec", list])? else { continue };
                let containers: Vec<Container> = containers.parse().under(format_args!("spec.{list}"))?;
                let amounts =
                    containers.into_iter().filter_map(|it| it.resources).flat_map(|it| [it.requests, it.limits]);
                facts.resources.extend(amounts.flatten().flat_map(BTreeMap::into_keys));
            }
        }
        Ok(Self { namespace: namespace.to_owned(), pod: Some(facts) })
    }

    /// Whether `it` fits, or `None` if that depends on the namespace's labels.
    pub fn fits_without_lookup(&self, it: &Match) -> Option<bool> {
        let pod = self.pod.as_ref();
        let any = |list: &Option<Vec<String>>, test: &dyn Fn(&str) -> bool| {
            list.as_ref().is_none_or(|list| list.iter().any(|entry| test(entry)))
        };
        let fits = any(&it.namespaces, &|glob| glob_matches(glob, &self.namespace))
            && any(&it.service_account_names, &|name| pod.is_some_and(|pod| pod.service_account == name))
            && any(&it.owner_kinds, &|kind| pod.is_some_and(|pod| pod.owner_kind.as_deref() == Some(kind)))
            && any(&it.resources, &|name| pod.is_some_and(|pod| pod.resources.contains(name)))
            && it.pod_selector.as_ref().is_none_or(|it| pod.is_some_and(|pod| selects(it, &pod.labels)));
        let needs_labels = it.namespace_selector.as_deref().is_some_and(|it| !selector::is_empty(it));
        (!fits || !needs_labels).then_some(fits)
    }

    pub fn fits(&self, it: &Match, lookups: &Lookups<'_>) -> Result<bool, Problem> {
        if let Some(fits) = self.fits_without_lookup(it) {
            return Ok(fits);
        }
        let namespace = lookups.namespace(&self.namespace)?;
        Ok(it.namespace_selector.as_ref().is_none_or(|it| selects(it, &namespace.labels)))
    }

    /// Whether `rule` applies, or `None` if that depends on the namespace's labels.
    pub fn is_under_without_lookup(&self, rule: &Rule<'_>) -> Option<bool> {
        let matched = rule.matches.as_ref().map_or(Some(true), |it| self.fits_without_lookup(it));
        if matched == Some(false) {
            return matched;
        }
        match rule.exclude.as_ref().map_or(Some(false), |it| self.fits_without_lookup(it))? {
            true => Some(false),
            false => matched,
        }
    }

    pub fn is_under(&self, rule: &Rule<'_>, lookups: &Lookups<'_>) -> Result<bool, Problem> {
        if let Some(applies) = self.is_under_without_lookup(rule) {
            return Ok(applies);
        }
        Ok(rule.matches.as_ref().map_or(Ok(true), |it| self.fits(it, lookups))?
            && !rule.exclude.as_ref().map_or(Ok(false), |it| self.fits(it, lookups))?)
    }
}

/// Whether a namespace name or glob matches the whole of `name`.
pub fn glob_matches(glob: &str, name: &str) -> bool {
    // Most globs are settled by their plain start, without building a matcher.
    match glob.bytes().position(|c| c == b'*' || c == b'?') {
        None => glob == name,
        Some(wildcard) => name.starts_with(&glob[..wildcard]) && WildMatch::new(glob).matches(name),
    }
}
