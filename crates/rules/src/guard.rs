//! Judging what a pod or a Service claims, against the guards and its namespace's whitelist.

use std::cell::OnceCell;

use k8s_openapi::api::core::v1::Toleration;

use crate::{
    cluster::{Lookup, Lookups},
    matching::Subject,
    namespace,
    problem::{Problem, quoted},
    settings::{Action, Guard, Rule, Settings},
    toleration::{MEMORY_PRESSURE_KEY, NO_EXECUTE, NO_SCHEDULE, NODE_DOWN_KEYS, Reach, describe, exists},
};

/// A toleration that the requester asks for, and where.
pub(crate) struct Claim<'t> {
    pub toleration: &'t Toleration,
    pub reach: Reach<'t>,
    list: &'t str,
    index: usize,
    /// Whether the list is in another object than the request's.
    is_outside: bool,
}

impl<'t> Claim<'t> {
    /// A claim for each of `tolerations`, which stand at the path `list`.
    pub fn all(tolerations: &'t [Toleration], list: &'t str) -> impl Iterator<Item = Self> {
        let claim = move |(index, toleration)| Self {
            toleration,
            reach: Reach::of(toleration),
            list,
            index,
            is_outside: false,
        };
        tolerations.iter().enumerate().map(claim)
    }

    pub fn outside(self) -> Self {
        Self { is_outside: true, ..self }
    }

    fn problem(&self, message: String) -> Problem {
        let problem = Problem::at(format!("{}[{}]", self.list, self.index), message);
        if self.is_outside { Problem::elsewhere(problem.to_string()) } else { problem }
    }
}

pub(crate) struct Judge<'j> {
    settings: &'j Settings<'j>,
    lookups: &'j Lookups<'j>,
    subject: &'j Subject,
    /// The tolerations of each rule that may apply to the subject.
    offers: OnceCell<Result<Vec<Offer<'j>>, Problem>>,
    /// Tolerations that Kubernetes adds to this subject only.
    pub implicit: Vec<Toleration>,
    pub warnings: Vec<Problem>,
}

struct Offer<'j> {
    rule: &'j Rule<'j>,
    needs_lookup: bool,
    tolerations: Vec<Toleration>,
}

impl<'j> Judge<'j> {
    pub fn new(settings: &'j Settings<'j>, lookups: &'j Lookups<'j>, subject: &'j Subject) -> Self {
        Self { settings, lookups, subject, offers: OnceCell::new(), implicit: Vec::new(), warnings: Vec::new() }
    }

    /// Whether `settings` can refuse any toleration at all.
    pub fn is_needed(settings: &Settings<'_>) -> bool {
        !settings.guards.is_empty() || settings.sources.namespace_annotations
    }

    /// The inner error is the verdict. The outer one means that none could be reached.
    pub fn tolerations(&mut self, claims: &[Claim<'_>]) -> Result<Result<(), Problem>, Problem> {
        for guard in &self.settings.guards {
            let finding = self.first_outsider(guard, claims);
            if let Err(refusal) = self.act(guard, finding)? {
                return Ok(Err(refusal));
            }
        }
        Ok(self.first_unlisted(claims)?.map_or(Ok(()), Err))
    }

    /// A pod with `nodeName` skips the scheduler, and so needs no toleration for a `NoSchedule` taint.
    pub fn node_name(&mut self, node: &str) -> Result<(), Problem> {
        for guard in &self.settings.guards {
            let finding = self.trespass(guard, node);
            self.act(guard, finding)??;
        }
        Ok(())
    }

    /// A guard that only warns refuses nothing, even when its lookup fails.
    fn act(
        &mut self,
        guard: &Guard,
        finding: Result<Option<Problem>, Problem>,
    ) -> Result<Result<(), Problem>, Problem> {
        match (guard.action, finding) {
            (_, Ok(None)) => {}
            (Action::Deny, Ok(Some(refusal))) => return Ok(Err(refusal)),
            (Action::Deny, Err(failure)) => return Err(failure),
            (Action::Warn, Ok(Some(warning))) => self.warnings.push(warning),
            (Action::Warn, Err(failure)) => {
                self.warnings.push(Problem::elsewhere(format!("guard {} was skipped: {failure}", quoted(&guard.name))));
            }
        }
        Ok(Ok(()))
    }

    fn first_outsider(&self, guard: &Guard, claims: &[Claim<'_>]) -> Result<Option<Problem>, Problem> {
        let guarded = guard.taint.reach();
        let mut last_permitted = None;
        for claim in claims {
            let Some(wanted) = claim.reach.overlap(guarded).filter(|it| Some(*it) != last_permitted) else { continue };
            if !self.is_permitted(guard, wanted)? {
                return Ok(Some(claim.problem(format!(
                    "guard {} reserves the taint {}, which {} tolerates: remove or narrow the toleration",
                    quoted(&guard.name),
                    guard.taint.describe(),
                    describe(claim.toleration),
                ))));
            }
            last_permitted = Some(wanted);
        }
        Ok(None)
    }

    fn trespass(&self, guard: &Guard, name: &str) -> Result<Option<Problem>, Problem> {
        let guarded = guard.taint.reach();
        if self.is_surely_permitted(guard, guarded)? {
            return Ok(None);
        }
        let problem = |fault: &str| {
            let (taint, guard, name) = (guard.taint.describe(), quoted(&guard.name), quoted(name));
            let message = format!("guard {guard} reserves the taint {taint}, and node {name} {fault}: remove nodeName");
            Some(Problem::at("spec.nodeName", message))
        };
        let node = match self.lookups.get(&Lookup::Node(name.to_owned())) {
            Ok(Some(node)) => node,
            _ if self.is_permitted(guard, guarded)? => return Ok(None),
            Ok(None) => return Ok(problem("is unknown, so it may join with that taint")),
            Err(failure) => return Err(failure),
        };
        for taint in node.taints.iter().map(Reach::of_taint) {
            if guarded.covers(taint) && !self.is_permitted(guard, taint)? {
                return Ok(problem("carries it"));
            }
        }
        Ok(None)
    }

    fn first_unlisted(&self, claims: &[Claim<'_>]) -> Result<Option<Problem>, Problem> {
        if !self.settings.sources.namespace_annotations {
            return Ok(None);
        }
        let by_kubernetes = self.added_by_kubernetes();
        let mut own = Vec::new();
        for claim in claims {
            if !claim.reach.is_covered_by(by_kubernetes.iter()) && !self.is_granted(claim.reach)? {
                own.push(claim);
            }
        }
        if own.is_empty() {
            return Ok(None);
        }
        // As upstream, an empty whitelist restricts nothing.
        let whitelist = namespace::tolerations(self.lookups, &self.subject.namespace, namespace::WHITELIST)?;
        let unlisted =
            own.into_iter().find(|claim| !whitelist.is_empty() && !claim.reach.is_covered_by(whitelist.iter()));
        Ok(unlisted.map(|claim| {
            claim.problem(format!(
                "{} is not in {} of Namespace {}: remove the toleration",
                describe(claim.toleration),
                namespace::WHITELIST,
                quoted(&self.subject.namespace),
            ))
        }))
    }

    /// What the DefaultTolerationSeconds, PodTolerationRestriction and ExtendedResourceToleration plugins add.
    fn added_by_kubernetes(&self) -> Vec<Toleration> {
        let resources = self.subject.pod.iter().flat_map(|pod| &pod.resources).map(String::as_str);
        let extended = resources.filter(|name| name.contains('/') && !name.contains("kubernetes.io/"));
        let no_schedule = extended.chain([MEMORY_PRESSURE_KEY]).map(|key| exists(key, NO_SCHEDULE));
        no_schedule.chain(NODE_DOWN_KEYS.map(|key| exists(key, NO_EXECUTE))).chain(self.implicit.clone()).collect()
    }

    fn is_surely_permitted(&self, guard: &Guard, wanted: Reach<'_>) -> Result<bool, Problem> {
        if guard.allow.iter().any(|it| self.subject.fits_without_lookup(it) == Some(true)) {
            return Ok(true);
        }
        Ok(wanted.is_covered_by(self.offers()?.iter().filter(|it| !it.needs_lookup).flat_map(|it| &it.tolerations)))
    }

    fn is_permitted(&self, guard: &Guard, wanted: Reach<'_>) -> Result<bool, Problem> {
        if self.is_surely_permitted(guard, wanted)? {
            return Ok(true);
        }
        for allowed in &guard.allow {
            if self.subject.fits(allowed, self.lookups)? {
                return Ok(true);
            }
        }
        self.is_granted(wanted)
    }

    fn is_granted(&self, wanted: Reach<'_>) -> Result<bool, Problem> {
        let mut granted = Vec::new();
        for offer in self.offers()? {
            let relevant = offer.tolerations.iter().any(|it| Reach::of(it).overlap(wanted).is_some());
            if relevant && self.subject.is_under(offer.rule, self.lookups)? {
                granted.extend(&offer.tolerations);
            }
        }
        Ok(wanted.is_covered_by(granted.into_iter()))
    }

    fn offers(&self) -> Result<&[Offer<'j>], Problem> {
        let offer = |rule: &'j Rule<'j>| match self.subject.is_under_without_lookup(rule) {
            Some(false) => None,
            applies => Some(rule.tolerations.get().map(|tolerations| Offer {
                rule,
                needs_lookup: applies.is_none(),
                tolerations,
            })),
        };
        let offers = self.offers.get_or_init(|| self.settings.rules.iter().filter_map(offer).collect());
        offers.as_deref().map_err(Problem::clone)
    }
}
