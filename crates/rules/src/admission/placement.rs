//! Placing a pod or a pod template: gather the grants, judge the claims, merge.

use super::{Review, service::ServiceGrant};
use crate::{
    Labels, Source, annotation,
    grant::Grant,
    guard::{Claim, Judge},
    json::{Dotted, Json},
    matching::Subject,
    merge, namespace,
    problem::{Problem, Under},
    toleration::{self, added_to_daemon_pods},
};

/// Where a pod or a template stands.
#[derive(Clone, Copy, Default)]
pub(super) struct Site<'s> {
    /// Its path in the request's object.
    pub path: &'s [&'s str],
    pub owner_kind: Option<&'s str>,
    /// Unlike `owner_kind`, this cannot be forged.
    pub is_daemon_set: bool,
    pub service: Option<&'s ServiceGrant>,
}

impl Review<'_> {
    /// Changes `pod`, and leaves the changes in `self.changes`.
    pub(super) fn place(&mut self, pod: &mut Json<'_>, site: Site<'_>) -> Result<(), Problem> {
        let earlier = self.warnings.len();
        let placed = self.place_at_root(pod, site).under(Dotted(site.path));
        for warning in &mut self.warnings[earlier..] {
            *warning = warning.clone().under(Dotted(site.path));
        }
        placed
    }

    fn place_at_root(&mut self, pod: &mut Json<'_>, site: Site<'_>) -> Result<(), Problem> {
        let subject = Subject::pod(&self.namespace, pod, site.owner_kind, self.settings)?;
        let grants = self.gather(pod, &subject, site.service)?;
        if Judge::is_needed(self.settings) {
            self.judge(pod, &subject, &grants, site)?;
        }
        self.changes = merge::merge(pod, &grants, self.lookups)?;
        Ok(())
    }

    fn gather(
        &mut self,
        pod: &mut Json<'_>,
        subject: &Subject,
        service: Option<&ServiceGrant>,
    ) -> Result<Vec<Grant>, Problem> {
        let sources = &self.settings.sources;
        let mut grants = Vec::new();
        if sources.pod_annotation
            && let Some(text) = pod.annotation(annotation::TOLERATIONS)?
        {
            let tolerations = annotation::parse(&text).under(annotation::path(annotation::TOLERATIONS))?;
            grants.push(Grant::of_annotation(Source::PodAnnotation, tolerations, Labels::new()));
        }
        grants.extend(service.map(ServiceGrant::grant));
        if sources.namespace_annotations {
            grants.push(Grant::of_annotation(
                Source::NamespaceAnnotations,
                namespace::tolerations(self.lookups, &self.namespace, namespace::DEFAULT_TOLERATIONS)?,
                namespace::node_selector(self.lookups, &self.namespace)?,
            ));
        }
        self.matched.clear();
        for (index, rule) in self.settings.rules.iter().enumerate() {
            if subject.is_under(rule, self.lookups)? {
                grants.push(Grant::of_rule(rule)?);
                self.matched.push(index);
            }
        }
        Ok(grants)
    }

    fn judge(
        &mut self,
        pod: &mut Json<'_>,
        subject: &Subject,
        grants: &[Grant],
        site: Site<'_>,
    ) -> Result<(), Problem> {
        let own = toleration::of_pod(pod)?;
        let is_copied = |claim: &Claim<'_>| site.service.is_some_and(|service| service.lists(claim.toleration));
        let (copied, mut claims): (Vec<_>, Vec<_>) = Claim::all(&own, "spec.tolerations").partition(is_copied);
        if let Some(service) = site.service {
            // k3s copies the annotation with its own rights, which must not become the Service's.
            let service = Subject::service(&service.namespace);
            Judge::new(self.settings, self.lookups, &service).tolerations(&copied)??;
        }

        // Annotations grant nothing: they are judged as if written in the spec.
        let in_pod = annotation::path(annotation::TOLERATIONS);
        let in_namespace = namespace::path(&self.namespace, namespace::DEFAULT_TOLERATIONS);
        for grant in grants {
            match grant.source {
                Source::PodAnnotation => claims.extend(Claim::all(&grant.tolerations, &in_pod)),
                Source::NamespaceAnnotations => {
                    claims.extend(Claim::all(&grant.tolerations, &in_namespace).map(Claim::outside))
                }
                Source::ServiceLb | Source::Rule(_) => {}
            }
        }
        let mut judge = Judge::new(self.settings, self.lookups, subject);
        if site.is_daemon_set {
            judge.implicit = added_to_daemon_pods(pod.get_or_default(&["spec", "hostNetwork"])?);
        }
        judge.tolerations(&claims)??;
        if let Some(node) = merge::node_name(pod)? {
            judge.node_name(&node)?;
        }
        self.warnings.append(&mut judge.warnings);
        Ok(())
    }
}
