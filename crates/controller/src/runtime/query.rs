//! Choosing which objects to watch.

use berth_rules::Problem;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::runtime::watcher;

use super::connection::WATCH_SECONDS;

/// A page is held whole, and a Node that lists its images runs to tens of KiB.
const PAGE_SIZE: u32 = 150;

pub fn everything() -> watcher::Config {
    watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS)
}

pub fn labelled(selector: &str) -> watcher::Config {
    everything().labels(selector)
}

/// `name` must be a valid object name, which needs no escaping.
pub fn named(name: &str) -> watcher::Config {
    everything().fields(&format!("metadata.name={name}"))
}

/// A selector as a query parameter. It is checked first, so that no value can be read as syntax.
pub fn selector_text(selector: &LabelSelector) -> Result<String, Problem> {
    berth_rules::validation::label_selector(selector)?;
    let parsed = kube::core::Selector::try_from(selector.clone());
    parsed.map(|selector| selector.to_string()).map_err(|error| Problem::here(error.to_string()))
}
