//! What must hold before a gate does anything.

use berth_api::{
    condition::Finding,
    rollout::{Canary, RolloutGateSpec, ValidationMode},
};
use berth_rules::{
    Problem,
    validation::{self, Checked, each, require},
};

use super::view::{DaemonSet, View};

/// The gate's spec and its DaemonSet, or else what to fix.
pub fn preconditions<'v>(view: &View<'v>) -> Result<(&'v RolloutGateSpec, &'v DaemonSet), Finding> {
    let spec = view.spec.map_err(Problem::clone).and_then(|spec| check(spec).map(|()| spec));
    let spec = spec.map_err(|problem| Finding::no("InvalidSpec", problem.to_string()))?;
    let name = &spec.daemon_set_ref.name;
    let (reason, message) = match (view.rival, view.fleet.daemon_set.as_deref()) {
        (Some(rival), _) => {
            ("AlreadyGated", format!("the older gate {rival} rolls DaemonSet {name}: delete one of the two"))
        }
        (_, None) => (
            "DaemonSetNotFound",
            format!("this namespace has no DaemonSet {name}: create it, or correct spec.daemonSetRef"),
        ),
        (_, Some(daemon_set)) if daemon_set.is_on_delete => return Ok((spec, daemon_set)),
        _ => (
            "WrongUpdateStrategy",
            format!("DaemonSet {name} rolls itself: set its spec.updateStrategy.type to OnDelete"),
        ),
    };
    Err(Finding::no(reason, message))
}

/// Checks what the schema cannot.
pub fn check(spec: &RolloutGateSpec) -> Checked {
    validation::object_name(&spec.daemon_set_ref.name).map_err(|problem| problem.under("spec.daemonSetRef.name"))?;
    let rolling = &spec.strategy.rolling_update;
    let amounts = [
        ("rollingUpdate.maxUnavailable", Some(rolling.max_unavailable)),
        ("rollingUpdate.slowStartAdditiveIncrease", Some(rolling.slow_start_additive_increase)),
        ("canary.replicas", spec.strategy.canary.as_ref().map(|canary| canary.replicas)),
    ];
    amounts
        .into_iter()
        .try_for_each(|(path, amount)| require(amount.is_none_or(|it| it.of(1) > 0), path, "must be above zero"))
        .and_then(|()| spec.strategy.canary.iter().try_for_each(canary).map_err(|problem| problem.under("canary")))
        .map_err(|problem| problem.under("spec.strategy"))
}

fn canary(canary: &Canary) -> Checked {
    canary.node_selector.iter().try_for_each(validation::label_selector).map_err(|it| it.under("nodeSelector"))?;
    each(&canary.node_anti_affinity_keys, |key| validation::label_key(key))
        .map_err(|it| it.under("nodeAntiAffinityKeys"))?;
    let is_manual = canary.validation_mode == ValidationMode::Manual;
    for (path, span) in [("duration", canary.duration), ("noRestartsDuration", canary.no_restarts_duration)] {
        require(!is_manual || span.is_none(), path, "cannot go with validationMode manual: remove one of the two")?;
    }
    let (pause, fail) = (&canary.auto_pause, &canary.auto_fail);
    require(
        !(pause.enabled && fail.enabled) || fail.max_restarts >= pause.max_restarts,
        "autoFail.maxRestarts",
        format_args!("must not be below autoPause.maxRestarts, which is {}", pause.max_restarts),
    )?;
    require(
        is_manual || !fail.enabled || fail.canary_timeout.is_none_or(|timeout| timeout > canary.soak()),
        "autoFail.canaryTimeout",
        format_args!("must exceed duration, which is {}", canary.soak()),
    )
}
