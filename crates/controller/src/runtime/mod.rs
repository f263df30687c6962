//! What the loops share.

mod cache;
mod clock;
mod custom;
mod drive;
mod election;
mod events;
mod failure;
mod health;
mod identity;
mod metrics;
mod objects;
mod query;
mod rights;
mod writer;

use std::sync::Arc;

use berth_rules::fit::Node;
use kube::Client;

pub use cache::{Cache, Projection};
pub use clock::Clock;
pub use custom::{Custom, custom_api};
pub use drive::{Retries, drive, supervise};
pub use election::Election;
pub use events::{Events, Notice};
pub use failure::{Cause, Failure, read};
pub use health::serve;
pub use identity::{Identity, Key, digest};
pub use metrics::Action;
pub use objects::{controller_of, ready_since};
pub use query::{everything, labelled, named, selector_text};
pub use rights::check_rights;
pub use writer::{Change, Reply, Writer};

use crate::Options;

/// How many requests of one kind are under way at once.
pub const CONCURRENCY: usize = 16;

pub struct Context {
    /// For reads only.
    pub client: Client,
    pub writer: Writer,
    pub events: Events,
    pub nodes: Cache<Node>,
    pub metrics: Arc<metrics::Metrics>,
    health: Arc<health::Health>,
    /// Tells this process from other replicas, and from its own earlier lives.
    instance: String,
}

impl Context {
    pub fn new(client: Client, options: &Options) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth-controller".to_owned());
        let instance = format!("{host:.63}_{:x}", jiff::Timestamp::now().as_nanosecond());
        let metrics = Arc::new(metrics::Metrics::new());
        let writer = Writer::new(client.clone(), options.dry_run, metrics.clone());
        writer.lead(!options.holds_elections());
        let events = Events::new(instance.clone(), options.dry_run);
        Self { client, writer, events, nodes: Cache::default(), metrics, health: Arc::default(), instance }
    }
}
