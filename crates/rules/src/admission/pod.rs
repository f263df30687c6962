//! Pods: mutated when created, and only judged after that.

use std::collections::BTreeSet;

use super::{Decision, Review, User, controller_kind, placement::Site};
use crate::{
    Field, Problem,
    guard::{Claim, Judge},
    json::Json,
    matching::Subject,
    toleration::{self, Reach},
    workload::DAEMON_SET,
};

const DAEMON_SET_CONTROLLERS: [&str; 2] =
    ["system:serviceaccount:kube-system:daemon-set-controller", "system:kube-controller-manager"];
const KUBELETS: &str = "system:nodes";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

impl Review<'_> {
    pub(super) fn create_pod<'a>(&mut self, mut pod: Json<'a>, user: &User) -> Decision<'a> {
        let owner_kind = controller_kind(&mut pod)?;
        // Owners and annotations can be forged, so the requester must fit too.
        let is_daemon =
            owner_kind.as_deref() == Some(DAEMON_SET.kind) && DAEMON_SET_CONTROLLERS.contains(&&*user.username);
        let is_kubelet = user.groups.iter().flatten().any(|group| group == KUBELETS);
        if is_daemon || (is_kubelet && pod.annotation(MIRROR_ANNOTATION)?.is_some()) {
            return Ok(None);
        }
        self.place(&mut pod, Site { owner_kind: owner_kind.as_deref(), ..Site::default() })?;
        if self.changes.is_empty() {
            return Ok(None);
        }
        self.mark_applied(&mut pod)?;
        Ok(Some(pod))
    }

    /// Judges new tolerations only, so that a pod older than a guard can still lose its finalizer.
    pub(super) fn update_pod(&mut self, mut pod: Json<'_>, mut old: Json<'_>, user: &User) -> Result<(), Problem> {
        if !Judge::is_needed(self.settings) || self.settings.exempt_users.contains(&user.username) {
            return Ok(());
        }
        // Checked first, so that not even a pod past the limits is stuck.
        let path = Field::Tolerations.path();
        if pod.find(path)?.map(|list| list.text()) == old.find(path)?.map(|list| list.text()) {
            return Ok(());
        }
        let before = toleration::of_pod(&mut old)?;
        let before: BTreeSet<Reach<'_>> = before.iter().map(Reach::of).collect();
        let after = toleration::of_pod(&mut pod)?;
        let added: Vec<Claim<'_>> =
            Claim::all(&after, "spec.tolerations").filter(|it| !before.contains(&it.reach)).collect();
        if added.is_empty() {
            return Ok(());
        }
        let owner_kind = controller_kind(&mut pod)?;
        let subject = Subject::pod(&self.namespace, &mut pod, owner_kind.as_deref(), self.settings)?;
        let mut judge = Judge::new(self.settings, self.lookups, &subject);
        judge.tolerations(&added)??;
        self.warnings.append(&mut judge.warnings);
        Ok(())
    }
}
