//! The limits that pause or fail a revision.

use berth_api::rollout::{AutoFail, AutoPause, Canary, Rollout};
use jiff::Timestamp;

use super::{survey::Survey, view::Pod};
use crate::runtime::Clock;

const CANNOT_START: [&str; 11] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "PostStartHookError",
    "PreCreateHookError",
    "PreStartHookError",
    "RegistryUnavailable",
];

/// How the revision's pods have behaved: all of them, since new nodes get it without the gate's leave.
pub struct Conduct<'v> {
    pods: Vec<&'v Pod>,
    /// Of the pods that have restarted during the rollout, the one that has done so most.
    worst: Option<&'v Pod>,
    pub last_restart: Option<Timestamp>,
}

impl<'v> Conduct<'v> {
    /// Also notes the first restart in `rollout`.
    pub fn of(survey: &Survey<'v>, rollout: &mut Rollout) -> Self {
        let pods: Vec<&Pod> = survey.slots.iter().filter(|slot| slot.is_current).filter_map(|slot| slot.pod).collect();
        // Kubernetes dates things to the second.
        let start = rollout.started_at.as_second();
        let restarted =
            pods.iter().filter(|pod| pod.restarts > 0).map(|pod| (pod.last_restart.unwrap_or(pod.created), *pod));
        let restarted = restarted.filter(|(time, _)| time.as_second() >= start);
        let times = restarted.clone().map(|(time, _)| time);
        rollout.first_restart_at = rollout.first_restart_at.or(times.clone().min());
        Self { worst: restarted.map(|(_, pod)| pod).max_by_key(|pod| pod.restarts), last_restart: times.max(), pods }
    }

    pub fn failure(&self, canary: &Canary, rollout: &Rollout, clock: &Clock) -> Option<String> {
        let AutoFail { enabled: true, max_restarts, max_restarts_duration, canary_timeout } = canary.auto_fail else {
            return None;
        };
        let restarting_for =
            Clock::at(self.last_restart.unwrap_or_default()).since(rollout.first_restart_at.unwrap_or(Timestamp::MAX));
        let too_long = max_restarts_duration.filter(|limit| restarting_for > limit.0);
        let overdue =
            canary_timeout.filter(|limit| rollout.canary.is_some() && clock.has_passed(rollout.started_at, limit.0));
        self.restarts_above(max_restarts, "autoFail")
            .or(too_long
                .map(|limit| format!("its pods kept restarting for over {limit} (autoFail.maxRestartsDuration)")))
            .or(overdue.map(|limit| format!("its canary was not promoted within {limit} (autoFail.canaryTimeout)")))
    }

    pub fn pause(&self, canary: &Canary, rollout: &Rollout, clock: &Clock) -> Option<String> {
        let AutoPause { enabled: true, max_restarts, max_slow_start_duration: grace } = canary.auto_pause else {
            return None;
        };
        let stuck = |pod: &&Pod| {
            let counts = |reason: &&String| {
                CANNOT_START.contains(&&***reason) || (*reason == "ContainerCreating" && grace.is_some())
            };
            let reason = pod.waiting.iter().find(counts)?;
            let is_late = grace.is_none_or(|grace| clock.has_passed(pod.created, grace.0));
            is_late.then(|| format!("pod {} on node {} cannot start: {reason}", pod.identity.key.name, pod.node))
        };
        self.restarts_above(max_restarts, "autoPause")
            .or_else(|| rollout.canary.as_ref().and(self.pods.iter().find_map(stuck)))
    }

    fn restarts_above(&self, limit: u32, block: &str) -> Option<String> {
        let Pod { identity, node, restarts, .. } = self.worst.filter(|pod| pod.restarts > limit)?;
        Some(format!(
            "pod {} on node {node} restarted {restarts} times ({block}.maxRestarts is {limit})",
            identity.key.name
        ))
    }
}
