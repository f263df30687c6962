//! Reading from the API server itself. A cache can say that a pod is Ready long after it has ceased to be.

use std::{collections::BTreeSet, rc::Rc};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Resource, api::ListParams, core::NamespaceResourceScope};

use super::{
    Plan,
    view::{DaemonSet, Fleet},
};
use crate::runtime::{CONCURRENCY, Cause, Context, Failure, Key, Projection, read};

const PAGE_SIZE: u32 = 500;

pub async fn daemon_set(context: &Context, key: &Key) -> Result<Option<DaemonSet>, Failure> {
    let api = Api::namespaced(context.client.clone(), &key.namespace);
    Ok(read("reading the DaemonSet", api.get_opt(&key.name)).await?.and_then(DaemonSet::of))
}

/// The DaemonSet comes first: once it says that it is observed, its revision is on record.
pub async fn fleet(context: &Context, key: &Key) -> Result<Fleet, Failure> {
    let Some(daemon_set) = daemon_set(context, key).await? else { return Ok(Fleet::default()) };
    let (revisions, pods) = tokio::try_join!(list(context, &daemon_set), list(context, &daemon_set))?;
    Ok(Fleet { daemon_set: Some(daemon_set.into()), revisions, pods })
}

async fn list<T>(context: &Context, daemon_set: &DaemonSet) -> Result<Vec<Rc<T>>, Failure>
where
    T: Projection<Source: Resource<DynamicType = (), Scope = NamespaceResourceScope>>,
{
    let api = Api::<T::Source>::namespaced(context.client.clone(), &daemon_set.identity.key.namespace);
    let operation = format!("listing {}", T::Source::plural(&()));
    let (mut params, mut items) = (ListParams::default().labels(&daemon_set.selector).limit(PAGE_SIZE), Vec::new());
    loop {
        let page = read(&operation, api.list(&params)).await?;
        items.extend(page.items.into_iter().filter_map(T::of).map(Rc::new));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

/// Fails if the DaemonSet's spec is no longer the one in `fleet`.
pub async fn confirm_daemon_set(context: &Context, fleet: &Fleet) -> Result<(), Failure> {
    let Some(planned) = &fleet.daemon_set else { return Ok(()) };
    let found = daemon_set(context, &planned.identity.key).await?;
    let is_same =
        found.is_some_and(|it| it.identity.uid == planned.identity.uid && it.generation == planned.generation);
    is_same.then_some(()).ok_or_else(|| Failure::new(Cause::Stale, "confirming the DaemonSet", "it has changed"))
}

/// Fails if the cache is wrong about a victim's node, or about one that it takes to be gone.
/// Listing every node at each step would cost far more than the rollout itself.
pub async fn confirm_nodes(context: &Context, fleet: &Fleet, plan: &Plan, reserved: &[&str]) -> Result<(), Failure> {
    let cached = |name: &str| context.nodes.get(&Key::new("", name));
    let mentioned = fleet.pods.iter().map(|pod| &*pod.node).chain(reserved.iter().copied());
    let unknown = mentioned.filter(|name| cached(name).is_none());
    let names: BTreeSet<&str> = plan.deletions.iter().map(|deletion| &*deletion.node).chain(unknown).collect();
    let api = Api::<core::Node>::all(context.client.clone());
    let confirm = async |name: &str| {
        let found = read("reading a node", api.get_opt(name)).await?;
        let is_same = found.clone().map(Into::into).as_ref() == cached(name).as_deref();
        found.into_iter().filter(|_| !is_same).for_each(|node| context.nodes.learn(node));
        is_same.then_some(()).ok_or_else(|| Failure::new(Cause::Stale, "confirming a node", "it has changed"))
    };
    stream::iter(names).map(Ok).try_for_each_concurrent(CONCURRENCY, confirm).await
}
