//! ServiceLB sync: stamps a DaemonSet when its Service's annotation changes. The policy does the rest, so guards apply.

mod plan;

use berth_api::loops::Loop;
use berth_rules::servicelb::{NAME_LABEL, SOURCE_DIGEST, STALE_WARNING, TOLERATIONS};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Service};
use kube::{Api, core::PartialObjectMeta};
use serde_json::json;

use crate::runtime::{
    Action, Cache, Cause, Change, Clock, Context, Failure, Identity, Notice, Projection, Reply, Retries, drive,
    everything, labelled,
};
use plan::{Balancer, Pass};

/// A Service's annotation.
#[derive(PartialEq)]
struct Source(String);

impl Projection for Source {
    type Source = PartialObjectMeta<Service>;

    fn of(service: Self::Source) -> Option<Self> {
        service.metadata.annotations?.remove(TOLERATIONS).map(Self)
    }
}

struct Stamper<'c> {
    context: &'c Context,
    sources: Cache<Source>,
    balancers: Cache<Balancer>,
}

pub async fn run(context: &Context, namespace: &str) {
    let it = Stamper { context, sources: Cache::default(), balancers: Cache::default() };
    let (client, mut retries) = (&context.client, Retries::default());
    tokio::join!(
        it.sources.follow(context, Api::all(client.clone()), everything()),
        it.balancers.follow(context, Api::namespaced(client.clone(), namespace), labelled(NAME_LABEL)),
        drive(context, Loop::ServiceLb, [it.sources.input(), it.balancers.input()], async |clock| {
            it.reconcile(&mut retries, clock).await;
            Ok(())
        }),
    );
}

impl Stamper<'_> {
    async fn reconcile(&self, retries: &mut Retries, clock: &Clock) {
        let mut keys = Vec::new();
        for balancer in self.balancers.all() {
            let source = self.sources.get(&balancer.service);
            let Some(pass) = plan::plan(&balancer, source.as_ref().map_or("", |source| &source.0)) else { continue };
            let key = format!("{} {}", balancer.identity.uid, pass.stamp);
            if retries.is_due(&key, clock) {
                retries.note(&key, self.pass(&balancer, &pass).await.err(), clock);
            }
            keys.push(key);
        }
        retries.keep(&keys);
    }

    async fn pass(&self, balancer: &Balancer, pass: &Pass) -> Result<(), Failure> {
        let (writer, target) = (&self.context.writer, &balancer.identity);
        let stamp = |value: Option<&str>| Change::Merge(json!({"metadata": {"annotations": {SOURCE_DIGEST: value}}}));
        let rolls = |reply: &Reply<DaemonSet>| reply.object.metadata.generation != balancer.generation;

        // A stamp says that the policy has read the Service, so first see whether it can.
        let trial = writer.rehearse::<DaemonSet, _>(Action::Stamp, target, stamp(Some(&pass.stamp))).await?;
        has_read_the_service(&trial)?;
        if !pass.is_news && !rolls(&trial) {
            return Ok(());
        }
        let reply = writer.write::<DaemonSet, _>(Action::Stamp, target, stamp(Some(&pass.stamp))).await?;
        if let Err(failure) = has_read_the_service(&reply) {
            let stamped = Identity::of(&reply.object.metadata);
            writer.write::<DaemonSet, DaemonSet>(Action::Stamp, &stamped, stamp(None)).await?;
            return Err(failure);
        }

        let outcome = if rolls(&reply) { "changed" } else { "unchanged" };
        let note = format!("checked against Service {}: tolerations {outcome}", balancer.service);
        let notice = match reply.warnings.as_slice() {
            [] => Notice::normal("ServiceSynced", note),
            warnings => Notice::warning("ServiceSynced", format!("{note}; {}", warnings.join("; "))),
        };
        self.context.events.tell::<DaemonSet>(target, notice);
        self.balancers.learn(reply.object);
        Ok(())
    }
}

fn has_read_the_service(reply: &Reply<DaemonSet>) -> Result<(), Failure> {
    let warning = reply.warnings.iter().find(|warning| warning.contains(STALE_WARNING));
    warning.map_or(Ok(()), |warning| Err(Failure::new(Cause::Unavailable, "passing through the policy", warning)))
}
