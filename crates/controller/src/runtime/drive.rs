//! When a reconcile runs: on a change, at a deadline, or after a failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use berth_api::loops::Loop;
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable, select_all},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{Clock, Context, Failure, cache::Input};

/// Lets a burst of changes share one reconcile.
const SETTLING_TIME: Duration = Duration::from_millis(10);
/// How long a failing reconcile rests, however busy its inputs are.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Runs `reconcile` for ever, but only on the leader, and only while every input has synced.
pub async fn drive(
    context: &Context,
    job: Loop,
    inputs: impl IntoIterator<Item = Input>,
    mut reconcile: impl AsyncFnMut(&Clock) -> Result<(), Failure>,
) {
    let mut inputs: Vec<Input> = inputs.into_iter().chain([context.writer.leading()]).collect();
    let mut backoff = Backoff::default();
    loop {
        inputs.iter_mut().for_each(Input::mark_unchanged);
        let mut patience = Duration::MAX;
        if inputs.iter().all(|input| *input.borrow()) {
            let (clock, started) = (Clock::at(Timestamp::now()), Instant::now());
            let outcome = reconcile(&clock).await;
            context.metrics.reconciled(job, outcome.as_ref().err(), started.elapsed());
            if let Err(failure) = outcome {
                failure.log();
                let delay = backoff.next();
                sleep(delay.min(LONGEST_REST)).await;
                patience = delay.saturating_sub(LONGEST_REST);
            } else {
                backoff = Backoff::default();
            }
            if let Some(alarm) = clock.alarm() {
                patience = patience.min(Clock::at(alarm).since(Timestamp::now()));
            }
        }
        let change = select_all(inputs.iter_mut().map(|input| input.changed().boxed_local()));
        tokio::time::timeout(patience, change).await.ok();
        sleep(SETTLING_TIME).await;
    }
}

/// Keeps one worker running for each key that is `wanted`, and drops the others.
pub async fn supervise<K: Clone + Ord, F: Future<Output = ()>>(
    mut input: Input,
    wanted: impl Fn() -> BTreeSet<K>,
    work: impl Fn(K) -> F,
) {
    let mut handles: BTreeMap<K, AbortHandle> = BTreeMap::new();
    let mut workers = FuturesUnordered::new();
    loop {
        if *input.borrow_and_update() {
            let wanted = wanted();
            handles.extract_if(.., |key, _| !wanted.contains(key)).for_each(|(_, handle)| handle.abort());
            for key in wanted {
                handles.entry(key).or_insert_with_key(|key| {
                    let (worker, handle) = abortable(work(key.clone()));
                    workers.push(worker);
                    handle
                });
            }
        }
        tokio::select! {
            _ = input.changed() => {}
            Some(_) = workers.next() => {}
        }
    }
}

/// Delays that double.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Duration);

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(50);
    pub const LONGEST: Duration = Duration::from_secs(30);

    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(Self::SHORTEST, Self::LONGEST);
        self.0
    }
}

/// A backoff for each of many attempts, so that one that keeps failing does not hold up the rest.
/// An attempt's key should change when there is reason to think that it would go better.
#[derive(Default)]
pub struct Retries(BTreeMap<String, Setback>);

struct Setback {
    at: Timestamp,
    backoff: Backoff,
    failure: Option<Failure>,
}

impl Retries {
    pub fn is_due(&self, key: &str, clock: &Clock) -> bool {
        self.0.get(key).is_none_or(|setback| clock.has_passed(setback.at, setback.backoff.0))
    }

    /// Notes an attempt, and sets the clock's alarm for the next, in case it is still wanted then.
    pub fn note(&mut self, key: &str, failure: Option<Failure>, clock: &Clock) {
        let mut backoff = self.0.get(key).map(|setback| setback.backoff).unwrap_or_default();
        backoff.next();
        failure.iter().for_each(Failure::log);
        self.0.insert(key.to_owned(), Setback { at: Timestamp::now(), backoff, failure });
        self.is_due(key, clock);
    }

    pub fn failure(&self, key: &str) -> Option<&Failure> {
        self.0.get(key)?.failure.as_ref()
    }

    /// Forgets every attempt but these.
    pub fn keep<'k>(&mut self, keys: impl IntoIterator<Item = &'k String>) {
        self.0 = keys.into_iter().filter_map(|key| self.0.remove_entry(key)).collect();
    }
}
