//! Watched objects, cut down to what a plan reads.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    pin::pin,
    rc::Rc,
};

use futures::TryStreamExt;
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Context, Key, drive::Backoff, failure::root_cause, health::Complaint};

/// The part of an object that a plan reads. A change to any other part wakes nothing.
pub trait Projection: PartialEq + Sized {
    type Source: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static;

    /// `None` if the object is of no interest.
    fn of(source: Self::Source) -> Option<Self>;
}

/// Changes when a cache does. It holds whether the cache can be trusted.
pub type Input = watch::Receiver<bool>;

pub struct Cache<T> {
    entries: RefCell<BTreeMap<Key, Entry<T>>>,
    /// The highest version that the watch has delivered.
    watermark: Cell<u64>,
    synced: Cell<bool>,
    listeners: RefCell<Vec<Listener>>,
}

struct Entry<T> {
    version: u64,
    value: Option<Rc<T>>,
}

struct Listener {
    cares_for: Box<dyn Fn(&Key) -> bool>,
    sender: watch::Sender<bool>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        let (entries, watermark, synced, listeners) = Default::default();
        Self { entries, watermark, synced, listeners }
    }
}

impl<T: Projection> Cache<T> {
    pub fn get(&self, key: &Key) -> Option<Rc<T>> {
        self.entries.borrow().get(key)?.value.clone()
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Rc<T>> {
        self.entries.borrow().values().filter_map(|entry| entry.value.clone()).collect()
    }

    pub fn input(&self) -> Input {
        self.input_for(|_| true)
    }

    pub fn input_for(&self, cares_for: impl Fn(&Key) -> bool + 'static) -> Input {
        let (sender, receiver) = watch::channel(self.synced.get());
        self.listeners.borrow_mut().retain(|listener| !listener.sender.is_closed());
        self.listeners.borrow_mut().push(Listener { cares_for: Box::new(cares_for), sender });
        receiver
    }

    /// Takes in the API server's own answer ahead of the watch, so that the next plan does not repeat a write.
    pub fn learn(&self, source: T::Source) {
        // At or below the watermark the watch has had its say, and may have deleted the object since.
        if version(&source) > self.watermark.get() {
            self.update(source);
        }
    }

    /// Stands in for [`Self::follow`] when there is nothing to watch.
    pub async fn follow_nothing(&self) {
        self.entries.take();
        self.set_synced(true);
        std::future::pending().await
    }

    /// Keeps the cache up to date, for ever. The controller is not ready until it has synced.
    pub async fn follow(&self, context: &Context, api: Api<T::Source>, config: watcher::Config) {
        let complaint = context.health.complaint();
        complaint.raise_quietly(format!("{}: not synced yet", api.resource_url()));
        self.keep_up(&complaint, api, config).await
    }

    /// As [`Self::follow`], for one resource's own cache: a new resource must not make the controller unready.
    pub async fn follow_for_one(&self, context: &Context, api: Api<T::Source>, config: watcher::Config) {
        self.keep_up(&context.health.complaint(), api, config).await
    }

    async fn keep_up(&self, complaint: &Complaint<'_>, api: Api<T::Source>, config: watcher::Config) {
        let mut backoff = Backoff::default();
        loop {
            self.set_synced(false);
            // A watch that resumes gives no sign that it has caught up. A fresh list does.
            let started = std::time::Instant::now();
            let Err(error) = self.watch(complaint, api.clone(), config.clone()).await else { continue };
            self.set_synced(false);
            if started.elapsed() > Backoff::LONGEST {
                backoff = Backoff::default();
            }
            if let Some(problem) = describe(&error, api.resource_url()) {
                complaint.raise(format!("{}: {problem}", api.resource_url()));
            }
            tokio::time::sleep(backoff.next()).await;
        }
    }

    async fn watch(
        &self,
        complaint: &Complaint<'_>,
        api: Api<T::Source>,
        config: watcher::Config,
    ) -> Result<(), watcher::Error> {
        let mut events = pin!(watcher(api, config));
        while let Some(event) = events.try_next().await? {
            if let Event::InitApply(source) | Event::Apply(source) | Event::Delete(source) = &event {
                self.watermark.set(version(source).max(self.watermark.get()));
            }
            match event {
                // Nothing reads an unsynced cache, so a relist needs no second copy.
                Event::Init => {
                    self.set_synced(false);
                    self.entries.take();
                    self.watermark.take();
                }
                Event::InitApply(source) | Event::Apply(source) => self.update(source),
                Event::Delete(source) => {
                    let key = Key::of(source.meta());
                    let removed = self.entries.borrow_mut().remove(&key);
                    if removed.is_some_and(|entry| entry.value.is_some()) {
                        self.announce(Some(&key));
                    }
                }
                Event::InitDone => {
                    complaint.withdraw();
                    self.set_synced(true);
                }
            }
        }
        Ok(())
    }

    fn update(&self, source: T::Source) {
        let (key, version) = (Key::of(source.meta()), version(&source));
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(key.clone()).or_insert(Entry { version, value: None });
        if version < entry.version {
            return;
        }
        entry.version = version;
        let value = T::of(source);
        if entry.value.as_deref() != value.as_ref() {
            entry.value = value.map(Rc::new);
            if self.synced.get() {
                self.announce(Some(&key));
            }
        }
    }

    fn set_synced(&self, synced: bool) {
        self.synced.set(synced);
        self.announce(None);
    }

    fn announce(&self, key: Option<&Key>) {
        for listener in self.listeners.borrow().iter().filter(|listener| key.is_none_or(&listener.cares_for)) {
            listener.sender.send_replace(self.synced.get());
        }
    }
}

/// Within one resource, kube-apiserver's versions rise. A dry run's object may have none.
fn version(source: &impl Resource) -> u64 {
    source.meta().resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// `None` for an expired watch, which is routine.
fn describe(error: &watcher::Error, url: &str) -> Option<String> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let status = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status,
        _ => return Some(root_cause(error)),
    };
    match (status.code, url.strip_prefix("/apis/berth.dev/").and_then(|rest| rest.rsplit('/').next())) {
        (410, _) => None,
        (404, Some(plural)) => Some(format!("the CRD {plural}.berth.dev is not installed: apply charts/berth/crds")),
        _ => Some(status.message.clone()),
    }
}
