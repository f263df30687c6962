//! Probes that tell the truth.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
};

use axum::{Router, routing::get};
use http::{StatusCode, header};
use tokio::{net::TcpListener, sync::watch};

use super::Context;

/// Everything that keeps the controller from being ready.
#[derive(Default)]
pub struct Health {
    problems: watch::Sender<BTreeMap<u64, String>>,
    complaints: AtomicU64,
}

/// One part's say in readiness. It is withdrawn when the part ends.
pub struct Complaint<'h> {
    health: &'h Health,
    id: u64,
}

impl Health {
    pub fn complaint(&self) -> Complaint<'_> {
        Complaint { health: self, id: self.complaints.fetch_add(1, Ordering::Relaxed) }
    }

    fn readiness(&self) -> (StatusCode, String) {
        let problems: String = self.problems.borrow().values().map(|problem| format!("{problem}\n")).collect();
        if problems.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, problems) }
    }
}

impl Complaint<'_> {
    /// Also logs the problem, unless it is the one that stands already.
    pub fn raise(&self, problem: String) {
        if self.health.problems.borrow().get(&self.id) != Some(&problem) {
            tracing::warn!(problem, "not ready");
        }
        self.raise_quietly(problem);
    }

    pub fn raise_quietly(&self, problem: String) {
        self.health.problems.send_modify(|problems| drop(problems.insert(self.id, problem)));
    }

    pub fn withdraw(&self) {
        self.health.problems.send_modify(|problems| drop(problems.remove(&self.id)));
    }
}

impl Drop for Complaint<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The loops share the server's thread, so an answer from `/healthz` shows that none of them is spinning.
pub async fn serve(listener: TcpListener, context: &Context) -> std::io::Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let (health, metrics) = (context.health.clone(), context.metrics.clone());
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || health.readiness()))
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.text())));
    axum::serve(listener, routes).await
}
