//! Watches the cluster's LimitRanges, since the API server refuses a pod whose sidecar breaks one.

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, PoisonError, RwLock};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};

use crate::inject::NamespaceLimits;

/// The items of each LimitRange, by its namespace and then by its name.
type ItemsByNamespace = HashMap<String, HashMap<String, Vec<LimitRangeItem>>>;

/// A copy of the cluster's LimitRanges. It is empty until [`Self::watch`] has listed them.
#[derive(Clone, Default)]
pub struct LimitRanges(Arc<RwLock<ItemsByNamespace>>);

impl LimitRanges {
    /// Keeps the copy up to date. Never returns.
    pub async fn watch(self, client: kube::Client) {
        // A new listing replaces the copy only once it is complete.
        let mut listing = ItemsByNamespace::new();
        let events = watcher::watcher(Api::<LimitRange>::all(client), watcher::Config::default())
            .default_backoff();
        let follow = events.for_each(|event| {
            let current = || self.0.write().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(range)) => insert(&mut listing, range),
                Ok(Event::InitDone) => *current() = std::mem::take(&mut listing),
                Ok(Event::Apply(range)) => insert(&mut current(), range),
                Ok(Event::Delete(range)) => remove(&mut current(), &range),
                Err(error) => {
                    let message = "LimitRanges can't be watched, so sidecars may not fit them";
                    tracing::warn!(%error, "{message}");
                }
            }
            ready(())
        });
        follow.await;
    }

    /// What a namespace allows. `None` if it has no LimitRange.
    pub fn of_namespace(&self, namespace: &str) -> Option<Box<NamespaceLimits>> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let ranges = all.get(namespace)?;
        // Boxed, so that a request in a namespace with none does not carry the room for them.
        let mut limits = Box::<NamespaceLimits>::default();
        for item in ranges.values().flatten() {
            limits.add(item);
        }
        Some(limits)
    }
}

fn insert(all: &mut ItemsByNamespace, range: LimitRange) {
    let ranges = all.entry(range.namespace().unwrap_or_default()).or_default();
    ranges.insert(range.name_any(), range.spec.map(|spec| spec.limits).unwrap_or_default());
}

fn remove(all: &mut ItemsByNamespace, range: &LimitRange) {
    let namespace = range.namespace().unwrap_or_default();
    let Some(ranges) = all.get_mut(&namespace) else { return };
    ranges.remove(&range.name_any());
    if ranges.is_empty() {
        all.remove(&namespace);
    }
}
