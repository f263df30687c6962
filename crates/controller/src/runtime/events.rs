//! Telling people what was done: in the log at once, and as an Event soon after.

use std::cell::RefCell;

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Action, Change, Identity, Key, Writer};

/// Events wait their turn behind real work. Past this many, the log alone has them.
const QUEUE_LENGTH: usize = 4096;
const SENDERS: usize = 2;
const MAX_NOTE_BYTES: usize = 1024;

/// Something that happened.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub is_warning: bool,
    /// One CamelCase word.
    pub reason: &'static str,
    pub note: String,
}

impl Notice {
    pub fn normal(reason: &'static str, note: impl Into<String>) -> Self {
        Self { is_warning: false, reason, note: note.into() }
    }

    pub fn warning(reason: &'static str, note: impl Into<String>) -> Self {
        Self { is_warning: true, reason, note: note.into() }
    }
}

pub struct Events {
    instance: String,
    dry_run: bool,
    queue: RefCell<mpsc::Sender<(Key, Value)>>,
    backlog: futures::lock::Mutex<mpsc::Receiver<(Key, Value)>>,
}

impl Events {
    pub fn new(instance: String, dry_run: bool) -> Self {
        let (queue, backlog) = mpsc::channel(QUEUE_LENGTH);
        Self { instance, dry_run, queue: queue.into(), backlog: backlog.into() }
    }

    pub fn tell<K: Resource<DynamicType = ()>>(&self, Identity { key, uid, .. }: &Identity, notice: Notice) {
        let Notice { is_warning, reason, note } = notice;
        let (kind, dry_run) = (K::kind(&()), self.dry_run.then_some(true));
        tracing::info!(%kind, object = %key, note, dry_run, "{reason}");
        if self.dry_run {
            return;
        }
        let event = json!({
            "metadata": {"generateName": format!("{}-", kind.to_lowercase())},
            "eventTime": MicroTime(jiff::Timestamp::now()),
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "action": reason,
            "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": {
                "apiVersion": K::api_version(&()), "kind": kind, "namespace": key.namespace, "name": key.name, "uid": uid,
            },
            "reportingController": "berth.dev/controller",
            "reportingInstance": self.instance,
        });
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
        self.queue.borrow_mut().try_send((Key::new(namespace, reason), event)).ok();
    }

    /// Stores what is told, for ever. An Event that cannot be stored is not worth a retry.
    pub async fn send(&self, writer: &Writer) {
        let store = async |(key, event): (Key, Value)| {
            let target = Identity { key, ..Identity::default() };
            if let Err(failure) =
                writer.write::<Event, IgnoredAny>(Action::Record, &target, Change::Create(event)).await
            {
                tracing::warn!(error = failure.to_string(), "an Event is lost");
            }
        };
        self.backlog.lock().await.by_ref().for_each_concurrent(SENDERS, store).await
    }
}
