//! The only code that changes the cluster, the Lease aside. It owns leadership checks, dry runs and time limits.

use std::sync::Arc;

use http::{Method, header};
use kube::{Client, Resource, core::Status};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::{Action, Cause, Failure, Identity, metrics::Metrics, read};

/// A write. All but `Create` fail if the target has changed since the plan saw it.
#[derive(Clone)]
pub enum Change {
    Create(Value),
    Replace(Value),
    Status(Value),
    /// A JSON merge patch.
    Merge(Value),
    /// JSON patch operations.
    Edit(Vec<Value>),
    Delete,
}

pub struct Reply<T> {
    pub object: T,
    pub warnings: Vec<String>,
}

pub struct Writer {
    client: Client,
    dry_run: bool,
    metrics: Arc<Metrics>,
    leading: watch::Sender<bool>,
    /// Signalled when RBAC turns a write down.
    pub(super) forbidden: Notify,
}

impl Writer {
    pub fn new(client: Client, dry_run: bool, metrics: Arc<Metrics>) -> Self {
        Self { client, dry_run, metrics, leading: watch::Sender::new(false), forbidden: Notify::new() }
    }

    pub fn lead(&self, leading: bool) {
        self.metrics.leader.set(leading.into());
        self.leading.send_replace(leading);
    }

    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    pub async fn write<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        action: Action,
        target: &Identity,
        change: Change,
    ) -> Result<Reply<T>, Failure> {
        let outcome = self.send::<K, T>(action, target, change, self.dry_run).await;
        self.metrics.wrote(action, outcome.as_ref().err());
        outcome
    }

    /// What a write would store.
    pub async fn rehearse<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        action: Action,
        target: &Identity,
        change: Change,
    ) -> Result<Reply<T>, Failure> {
        self.send::<K, T>(action, target, change, true).await
    }

    async fn send<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        action: Action,
        target: &Identity,
        change: Change,
        dry_run: bool,
    ) -> Result<Reply<T>, Failure> {
        let operation = format!("{} {} {}", action.name(), K::kind(&()), target.key);
        if !*self.leading.borrow() {
            return Err(Failure::new(Cause::Stale, &operation, "no longer the leader"));
        }
        let is_create = matches!(change, Change::Create(_));
        let exchange = async { self.exchange(request::<K>(action, target, change, dry_run)?).await };
        read(&operation, exchange).await.map_err(|failure| match failure.cause {
            // For a new object, what is missing is its namespace.
            Cause::Stale if is_create && failure.message.ends_with("not found") => {
                Failure { cause: Cause::Refused, ..failure }
            }
            _ => failure,
        })
    }

    /// The client's own methods drop the warnings, which is how the policy speaks.
    async fn exchange<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> kube::Result<Reply<T>> {
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;
        if !head.status.is_success() {
            let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status::failure(head.status.as_str(), ""));
            if status.is_forbidden() && status.message.contains(" cannot ") {
                self.forbidden.notify_one();
            }
            return Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()));
        }
        let warnings = head.headers.get_all(header::WARNING).iter();
        Ok(Reply {
            object: serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?,
            warnings: warnings.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect(),
        })
    }
}

fn request<K: Resource<DynamicType = ()>>(
    action: Action,
    Identity { key, uid, version }: &Identity,
    change: Change,
    dry_run: bool,
) -> kube::Result<http::Request<Vec<u8>>> {
    const JSON: &str = "application/json";
    let collection = K::url_path(&(), Some(&*key.namespace).filter(|name| !name.is_empty()));
    let object = format!("{collection}/{}", key.name);
    let typed = |mut body: Value| {
        (body["apiVersion"], body["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        body
    };
    let pinned = |mut body: Value| {
        (body["metadata"]["uid"], body["metadata"]["resourceVersion"]) = (json!(uid), json!(version));
        body
    };
    let (method, path, content_type, body) = match change {
        Change::Create(body) => (Method::POST, collection, JSON, typed(body)),
        Change::Replace(body) => (Method::PUT, object, JSON, typed(pinned(body))),
        Change::Status(status) => {
            let body = typed(pinned(json!({"metadata": {"name": key.name}, "status": status})));
            (Method::PUT, object + "/status", JSON, body)
        }
        Change::Merge(patch) => (Method::PATCH, object, "application/merge-patch+json", pinned(patch)),
        Change::Edit(mut operations) => {
            operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
            (Method::PATCH, object, "application/json-patch+json", operations.into())
        }
        // With a body, a DELETE takes no option from its query.
        Change::Delete => {
            let preconditions = json!({"uid": uid, "resourceVersion": version});
            (
                Method::DELETE,
                object,
                JSON,
                json!({"preconditions": preconditions, "dryRun": dry_run.then_some(["All"])}),
            )
        }
    };
    let dry_run = if dry_run { "&dryRun=All" } else { "" };
    // Strict, so that a typo in a template or an outdated CRD is an error, and not a field silently dropped.
    let uri = format!("{path}?fieldManager={}&fieldValidation=Strict{dry_run}", action.field_manager());
    let request = http::Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, content_type);
    request.body(body.to_string().into_bytes()).map_err(kube::Error::HttpError)
}
