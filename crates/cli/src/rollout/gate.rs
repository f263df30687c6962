//! The requests that concern one gate.

use anyhow::{Context, Result};
use berth_api::rollout::RolloutGate;
use futures::{Stream, StreamExt};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::Value;

use super::progress::LatestChange;
use crate::{
    connection::{Connection, patch_params},
    output,
};

pub struct Gate<'c> {
    cluster: &'c Connection,
    api: Api<RolloutGate>,
    /// As it was when the command began.
    pub object: RolloutGate,
}

impl<'c> Gate<'c> {
    pub async fn fetch(cluster: &'c Connection, name: &str) -> Result<Self> {
        let api = Api::namespaced(cluster.client.clone(), &cluster.namespace);
        let action = format!("get the gate {}/{name}", cluster.namespace);
        Ok(Self { object: cluster.call(&action, api.get(name)).await?, cluster, api })
    }

    pub async fn latest_change(&self) -> Result<LatestChange> {
        let daemon_sets = Api::<DaemonSet>::namespaced(self.cluster.client.clone(), &self.cluster.namespace);
        let request = daemon_sets.get_metadata(&self.object.spec.daemon_set_ref.name);
        let daemon_set = self.cluster.call("get the gate's DaemonSet", request).await?.metadata;
        Ok(LatestChange {
            gate_generation: self.object.metadata.generation,
            daemon_set_generation: daemon_set.generation,
            daemon_set_uid: daemon_set.uid.unwrap_or_default(),
        })
    }

    pub async fn patch(&self, patch: Value) -> Result<()> {
        let (name, params, patch) = (self.object.name_any(), patch_params(), Patch::Merge(patch));
        self.cluster.call("patch the gate", self.api.patch(&name, &params, &patch)).await.map(drop)
    }

    /// The gate, now and after each change. A rollout can outlast an API server, so only a refusal is an error.
    pub fn versions(&self) -> impl Stream<Item = Result<RolloutGate>> {
        let mut is_connected = true;
        let sift = move |event: watcher::Result<Option<RolloutGate>>| match event {
            Ok(gate) => {
                is_connected = true;
                Some(gate.context("the gate was deleted"))
            }
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                let is_refused = matches!(&error, kube::Error::Api(status) if [401, 403].contains(&status.code));
                let failure = self.cluster.failure("watch the gate", error);
                if !is_refused && std::mem::take(&mut is_connected) {
                    output::warning(&format!("{failure}; trying again"));
                }
                is_refused.then_some(Err(failure))
            }
            // A watch that broke off or expired starts again by itself.
            Err(_) => None,
        };
        let events = watcher::watch_object(self.api.clone(), &self.object.name_any()).default_backoff();
        events.map(sift).filter_map(std::future::ready)
    }
}
