//! A Service's ServiceLB annotation: judged when it is applied, and again when its DaemonSet is.

use k8s_openapi::api::core::v1::Toleration;

use super::Review;
use crate::{
    Change, Labels, Lookup, Source, annotation,
    grant::Grant,
    guard::{Claim, Judge},
    json::Json,
    matching::Subject,
    merge,
    problem::{Problem, Under},
    record::{Record, Replaced},
    servicelb,
    toleration::Reach,
};

/// What a Service gives to its DaemonSet.
#[derive(Default)]
pub(super) struct ServiceGrant {
    pub namespace: String,
    /// The entries of its annotation.
    listed: Vec<Toleration>,
    /// Those that go into the template: all or none.
    granted: Vec<Toleration>,
}

impl ServiceGrant {
    pub fn grant(&self) -> Grant {
        Grant::of_annotation(Source::ServiceLb, self.granted.clone(), Labels::new())
    }

    pub fn lists(&self, toleration: &Toleration) -> bool {
        self.listed.iter().any(|listed| Reach::of(listed) == Reach::of(toleration))
    }

    /// Whether `stored` lacks what the Service now gives, or holds what it no longer asks for.
    /// A new spelling of the same tolerations must not roll the DaemonSet.
    pub fn has_changed_since(&self, stored: &Json<'_>) -> Result<bool, Problem> {
        let is_listed = |old: &Toleration| {
            self.listed
                .iter()
                .any(|it| (Reach::of(it), it.toleration_seconds) == (Reach::of(old), old.toleration_seconds))
        };
        Ok(!injected_in(stored)?.iter().all(is_listed)
            || !merge::tolerations(&mut stored.clone(), &[self.grant()])?.is_empty())
    }
}

/// The Service's tolerations that `stored` both records and holds.
fn injected_in(stored: &Json<'_>) -> Result<Vec<Toleration>, Problem> {
    let mut template = stored.clone();
    let record = Record::of(&mut template)?.unwrap_or_default();
    let toleration = |change: &Change| serde_json::from_value(change.value.clone()).ok();
    let found = record.take_back(&mut template, Replaced::Remove)?;
    let of_service = |change: &&Change| change.field == crate::Field::Tolerations && change.by == [Source::ServiceLb];
    Ok(found.into_iter().filter(of_service).filter_map(toleration).collect())
}

impl Review<'_> {
    pub(super) fn service(&mut self, mut service: Json<'_>, old: Option<Json<'_>>) -> Result<(), Problem> {
        if !self.settings.sources.service_lb {
            return Ok(());
        }
        let Some(text) = service.annotation(servicelb::TOLERATIONS)? else { return Ok(()) };
        if old.map(|mut old| old.annotation(servicelb::TOLERATIONS)).transpose()?.flatten().as_ref() == Some(&text) {
            return Ok(());
        }
        let path = annotation::path(servicelb::TOLERATIONS);
        let tolerations = annotation::parse(&text).under(&path)?;
        let subject = Subject::service(&self.namespace);
        let mut judge = Judge::new(self.settings, self.lookups, &subject);
        judge.tolerations(&Claim::all(&tolerations, &path).collect::<Vec<_>>())??;
        self.warnings.append(&mut judge.warnings);
        Ok(())
    }

    /// `None` unless `daemon_set` is one of ServiceLB's.
    pub(super) fn service_grant(
        &mut self,
        daemon_set: &mut Json<'_>,
        stored: Option<&Json<'_>>,
    ) -> Result<Option<ServiceGrant>, Problem> {
        let sources = &self.settings.sources;
        if !sources.service_lb || self.namespace != sources.service_lb_namespace {
            return Ok(None);
        }
        let mut label = |name: &str| daemon_set.get::<String>(&["metadata", "labels", name]);
        let (Some(namespace), Some(name)) = (label(servicelb::NAMESPACE_LABEL)?, label(servicelb::NAME_LABEL)?) else {
            return Ok(None);
        };
        match (self.read_service(&namespace, name), stored) {
            (Err(failure), Some(stored)) => {
                self.warnings.push(Problem::elsewhere(format!("{}: {failure}", servicelb::STALE_WARNING)));
                let earlier = injected_in(stored)?;
                Ok(Some(ServiceGrant { namespace, listed: earlier.clone(), granted: earlier }))
            }
            (read, _) => read.map(Some),
        }
    }

    /// Fails only if a lookup does. A bad Service must not take its load balancer down.
    fn read_service(&mut self, namespace: &str, name: String) -> Result<ServiceGrant, Problem> {
        let lookup = Lookup::Service { namespace: namespace.to_owned(), name };
        let mut grant = ServiceGrant { namespace: namespace.to_owned(), ..ServiceGrant::default() };
        let Some(service) = self.lookups.get(&lookup)? else {
            self.warnings.push(Problem::elsewhere(format!("{lookup} does not exist, so it adds no tolerations")));
            return Ok(grant);
        };
        let path = format!("{lookup}, {}", annotation::path(servicelb::TOLERATIONS));
        let subject = Subject::service(namespace);
        let mut judge = Judge::new(self.settings, self.lookups, &subject);
        let text = service.annotations.get(servicelb::TOLERATIONS).map_or("", String::as_str);
        let verdict = match annotation::parse(text).under(&path) {
            Ok(listed) => {
                grant.listed = listed;
                judge.tolerations(&Claim::all(&grant.listed, &path).collect::<Vec<_>>())?
            }
            Err(invalid) => Err(invalid),
        };
        self.warnings.append(&mut judge.warnings);
        match verdict {
            Ok(()) => grant.granted = grant.listed.clone(),
            Err(refusal) => self.warnings.push(Problem::elsewhere(format!("no tolerations were added from {refusal}"))),
        }
        Ok(grant)
    }
}
