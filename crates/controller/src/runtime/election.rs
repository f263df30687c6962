//! Leader election. It spares the API server two controllers' work; safety does not rest on it.

use std::time::Duration;

use berth_api::loops::LEASE;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tracing::{info, warn};

use super::{Context, drive::Backoff, failure::root_cause};

const LEASE_SECONDS: u64 = 15;
/// How long before it expires the Lease is renewed.
const GRACE_SECONDS: u64 = 5;
const RESIGNING_TIME: Duration = Duration::from_secs(5);

pub struct Election<'c> {
    context: &'c Context,
    manager: Option<LeaseManager>,
}

impl<'c> Election<'c> {
    pub fn new(context: &'c Context) -> Self {
        Self { context, manager: None }
    }

    /// Stands for leader, for ever. A leader that cannot renew its Lease steps down, and stands again.
    pub async fn stand(&mut self) {
        let complaint = self.context.health.complaint();
        let mut backoff = Backoff::default();
        loop {
            let error = match self.enter().await {
                Ok(manager) => {
                    complaint.withdraw();
                    let writer = &self.context.writer;
                    let manager = self.manager.insert(manager);
                    loop {
                        match manager.changed().await {
                            Ok(leading) => {
                                info!(leading, "leadership changed");
                                writer.lead(leading);
                                backoff = Backoff::default();
                            }
                            Err(error) => break error,
                        }
                    }
                }
                Err(error) => error,
            };
            self.context.writer.lead(false);
            complaint.raise(format!("the Lease {LEASE}: {}", root_cause(&error)));
            tokio::time::sleep(backoff.next()).await;
        }
    }

    async fn enter(&self) -> Result<LeaseManager, LeaseManagerError> {
        let client = &self.context.client;
        LeaseManagerBuilder::new(client.clone(), LEASE)
            .with_namespace(client.default_namespace())
            .with_identity(&self.context.instance)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS)
            .build()
            .await
    }

    /// Hands the Lease back, so that the next leader need not wait for it to expire.
    pub async fn resign(self) {
        if let Some(manager) = self.manager.filter(|_| *self.context.writer.leading().borrow())
            && !matches!(tokio::time::timeout(RESIGNING_TIME, manager.release()).await, Ok(Ok(())))
        {
            warn!("could not release the Lease, so it will expire");
        }
    }
}
