//! Which revision is being rolled out, and whether its rollout is a new one.

use berth_api::rollout::{CanaryProgress, GoodRevision, Rollout, RolloutGateSpec, RolloutGateStatus};
use berth_rules::{Json, record::same_intent};
use jiff::Timestamp;

use super::{
    survey::{Health, Slot, Survey},
    view::{DaemonSet, Fleet, Revision},
};

const FAILURES_KEPT: usize = 20;

/// A DaemonSet's revisions.
pub struct History<'v> {
    pub current: &'v Revision,
    all: Vec<&'v Revision>,
    /// The hashes of the revisions that hold the current template.
    aliases: Vec<&'v str>,
}

impl<'v> History<'v> {
    /// `None` while the DaemonSet's controller has yet to say which revision is current.
    pub fn of(daemon_set: &DaemonSet, fleet: &'v Fleet) -> Option<Self> {
        let mut all: Vec<&Revision> = fleet.revisions.iter().map(|revision| &**revision).collect();
        all.retain(|revision| revision.owner == daemon_set.identity.uid);
        // Never by age: a rollback raises the number of an old object.
        let current = *all.iter().max_by_key(|revision| revision.number)?;
        let is_tied = all.iter().any(|it| it.number == current.number && it.hash != current.hash);
        let aliases = all.iter().filter(|it| it.template == current.template).map(|it| &*it.hash).collect();
        (daemon_set.is_observed && !is_tied).then_some(Self { current, all, aliases })
    }

    pub fn is_current(&self, hash: &str) -> bool {
        self.aliases.contains(&hash)
    }

    /// The rollout on record, if it is this revision's.
    pub fn ongoing(&self, status: &RolloutGateStatus) -> Option<Rollout> {
        let Revision { owner, hash, number, .. } = self.current;
        let rollout = status.rollout.as_ref().filter(|_| status.revision.as_ref() == Some(hash))?;
        (rollout.daemon_set_uid == *owner && rollout.revision_number == *number).then(|| rollout.clone())
    }

    /// Starts this revision's rollout in `status`.
    pub fn start(
        &self,
        spec: &RolloutGateSpec,
        status: &mut RolloutGateStatus,
        survey: &Survey<'_>,
        now: Timestamp,
    ) -> Rollout {
        // Another DaemonSet's template is no refuge, even under the same name.
        if status.rollout.as_ref().is_some_and(|earlier| earlier.daemon_set_uid != self.current.owner) {
            status.last_good = None;
        }
        // A gate that arrives with a release has seen no rollout finish.
        if status.last_good.is_none() {
            status.last_good = self.most_available(status, survey).map(good);
        }
        let is_last_good =
            status.last_good.as_ref().is_some_and(|good| is_same(&good.template, &self.current.template));
        let has_failed = status.failed_revisions.iter().any(|hash| self.is_current(hash));
        let on_trial = spec.strategy.canary.is_some() && !is_last_good && survey.open().any(Slot::is_outdated);
        let follows_failure = status.rollout.as_ref().is_some_and(|earlier| earlier.failure.is_some());
        let earlier = status.revision.replace(self.current.hash.clone());
        Rollout {
            daemon_set_uid: self.current.owner.clone(),
            revision_number: self.current.number,
            started_at: now,
            canary: on_trial.then(CanaryProgress::default),
            on_probation: on_trial,
            failure: has_failed.then(|| "it has failed before".to_owned()),
            reverted_from: earlier.filter(|_| follows_failure && is_last_good),
            ..Rollout::default()
        }
    }

    fn most_available(&self, status: &RolloutGateStatus, survey: &Survey<'_>) -> Option<&'v Revision> {
        let available = |revision: &Revision| {
            let runs_it = |slot: &&Slot<'_>| slot.pod.is_some_and(|pod| pod.revision == revision.hash);
            survey.open().filter(|slot| slot.health == Health::Available).filter(runs_it).count()
        };
        let older =
            self.all.iter().filter(|it| !self.is_current(&it.hash) && !status.failed_revisions.contains(&it.hash));
        older
            .map(|it| (available(it), *it))
            .filter(|(count, _)| *count > 0)
            .max_by_key(|(count, _)| *count)
            .map(|it| it.1)
    }

    pub fn remember_success(&self, status: &mut RolloutGateStatus) {
        status.last_good = Some(good(self.current));
    }

    pub fn remember_failure(&self, status: &mut RolloutGateStatus) {
        let failed = &mut status.failed_revisions;
        failed.push(self.current.hash.clone());
        failed.drain(..failed.len().saturating_sub(FAILURES_KEPT));
    }

    /// What a revert would restore.
    pub fn refuge<'s>(&self, status: &'s RolloutGateStatus) -> Option<&'s GoodRevision> {
        let is_usable = |good: &&GoodRevision| {
            !status.failed_revisions.contains(&good.revision) && !is_same(&good.template, &self.current.template)
        };
        status.last_good.as_ref().filter(is_usable)
    }
}

fn good(revision: &Revision) -> GoodRevision {
    GoodRevision { revision: revision.hash.clone(), template: revision.template.clone() }
}

/// A restored template passes through the policy again, which may inject something else by now.
fn is_same(left: &str, right: &str) -> bool {
    let parsed = (serde_json::from_str::<Json<'_>>(left), serde_json::from_str::<Json<'_>>(right));
    matches!(parsed, (Ok(left), Ok(right)) if same_intent(&left, &right) == Ok(true))
}
