//! What the loops share.
//!
//! | Job | Modules |
//! |---|---|
//! | Reading | `watch` keeps a watch alive, `cache` holds what it delivers, `node_history` what a cache forgets, and `custom` reads Berth's own resources |
//! | Deciding when to reconcile | `controller` for one object at a time, `reconcile_loop` for a whole snapshot, `workers` for a loop with watches for each resource, and `deadline` and `backoff` for the timers |
//! | Writing | `writer` sends each `request` for an `action`, `status` stores a status, and `events` publishes Events |
//! | The process | `connection`, `election`, `rights`, `health` and `metrics` |

mod action;
mod backoff;
mod cache;
mod connection;
mod controller;
mod custom;
mod deadline;
mod digest;
mod election;
mod error;
mod events;
mod health;
mod identity;
mod metrics;
mod node_history;
mod objects;
mod query;
mod reconcile_loop;
mod request;
mod retries;
mod rights;
mod status;
mod watch;
mod workers;
mod writer;

use std::sync::Arc;

use berth_rules::fit::Node;
use kube::Client;
use parking_lot::Mutex;

pub use action::Action;
pub use cache::{Cache, Input, Projection};
pub use connection::connect;
pub use controller::{ObjectCache, ObjectPlan, ObjectReconciler, run_controller};
pub use custom::{Custom, custom_api};
pub use deadline::Deadline;
pub use digest::digest;
pub use election::Election;
pub use error::{ApiError, ErrorKind, root_cause, with_timeout};
pub use events::{Event, Events};
pub use health::{Health, serve};
pub use identity::{Identity, Key};
pub use metrics::Metrics;
pub use node_history::{NodeHistory, is_leaving};
pub use objects::{controller_uid, identifying_metadata, ready_since};
pub use query::{everything, labelled, named, selector_text};
pub use reconcile_loop::reconcile_on_change;
pub use request::Write;
pub use retries::Retries;
pub use rights::check_rights;
pub use watch::{watch, watch_if_served, watch_in_background, watch_leniently};
pub use workers::run_workers;
pub use writer::{Reply, Term, Writer};

use crate::Options;

/// How many requests of one kind are under way at once.
pub const CONCURRENCY: u16 = 16;

pub struct Context {
    /// For reads only.
    pub client: Client,
    pub writer: Writer,
    pub events: Events,
    pub nodes: Cache<Node>,
    pub node_history: Mutex<Arc<NodeHistory>>,
    pub metrics: Arc<metrics::Metrics>,
    pub health: Arc<health::Health>,
    /// Tells this process from other replicas, and from its own earlier runs.
    instance: String,
}

impl Context {
    pub fn new(client: Client, options: &Options) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth-controller".to_owned());
        let instance = format!("{host:.63}_{:x}", jiff::Timestamp::now().as_nanosecond());
        let metrics = Arc::new(metrics::Metrics::new());
        let writer = Writer::new(client.clone(), options.dry_run, metrics.clone());
        writer.set_term(if options.holds_elections() { Term::None } else { Term::Unlimited });
        let events = Events::new(client.clone(), instance.clone(), options.dry_run, metrics.clone());
        Self {
            client,
            writer,
            events,
            nodes: Cache::default(),
            node_history: Mutex::default(),
            metrics,
            health: Arc::default(),
            instance,
        }
    }
}
