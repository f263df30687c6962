//! Readiness, timed by this process's own clock.

use std::{collections::HashMap, rc::Rc};

use jiff::Timestamp;

use super::view::Pod;

#[derive(Default)]
pub struct Witness {
    /// When each Ready pod says that it turned Ready. `None` before the first look.
    claims: Option<HashMap<String, Timestamp>>,
    pub seen: HashMap<String, Timestamp>,
}

impl Witness {
    /// Pods that are Ready at the first look are taken at their word, or each restart would stall the rollout.
    pub fn look(&mut self, pods: &[Rc<Pod>], now: Timestamp) {
        let claims: HashMap<String, Timestamp> =
            pods.iter().filter_map(|pod| Some((pod.identity.uid.clone(), pod.ready_since?))).collect();
        self.seen.retain(|uid, _| claims.contains_key(uid));
        if let Some(earlier) = &self.claims {
            let changed = claims.iter().filter(|(uid, since)| earlier.get(*uid) != Some(since));
            self.seen.extend(changed.map(|(uid, _)| (uid.clone(), now)));
        }
        self.claims = Some(claims);
    }
}
