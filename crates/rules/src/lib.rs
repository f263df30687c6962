//! Berth's placement decisions, as pure functions shared by the policy, the controller and the CLI.
//!
//! [`admit`] answers one admission request. It gathers what [`Settings`] and annotations grant to a pod, judges the
//! pod's claims against the guards, and merges the grants into the pod's own JSON. Facts about the cluster arrive
//! through the [`Cluster`] trait. [`fit`] says whether a node is open to a pod.
#![warn(missing_docs)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod admission;
pub mod annotation;
mod change;
mod cluster;
pub mod fit;
mod grant;
mod guard;
mod json;
mod matching;
mod merge;
mod namespace;
mod problem;
pub mod quantity;
pub mod record;
pub mod selector;
pub mod servicelb;
pub mod settings;
pub mod toleration;
pub mod validation;
pub mod workload;

pub use admission::{GroupKind, Operation, Outcome, Request, User, Verdict, admit};
pub use change::{Change, Field, Source};
pub use cluster::{Cluster, Facts, Lookup};
pub use json::Json;
pub use matching::glob_matches;
pub use problem::{Problem, printable};
pub use settings::Settings;

/// Labels, annotations or a `nodeSelector`.
pub type Labels = std::collections::BTreeMap<String, String>;
