//! Watches the cluster's LimitRanges, since the API server refuses a pod whose sidecar is outside one.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::sync::{Arc, PoisonError, RwLock};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};

use crate::inject::Resources;

/// The limits for containers, by namespace and then by the LimitRange's name.
type Known = HashMap<String, BTreeMap<String, Vec<LimitRangeItem>>>;

/// Knows of none until `watch` has run.
#[derive(Clone, Default)]
pub struct LimitRanges(Arc<RwLock<Known>>);

impl LimitRanges {
    /// Never returns.
    pub async fn watch(self, client: kube::Client) {
        let mut listed = Known::new();
        let events = watcher::watcher(Api::<LimitRange>::all(client), watcher::Config::default())
            .default_backoff();
        let follow = events.for_each(|event| {
            let known = || self.0.write().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(range)) => store(&mut listed, range),
                Ok(Event::InitDone) => *known() = std::mem::take(&mut listed),
                Ok(Event::Apply(range)) => store(&mut known(), range),
                Ok(Event::Delete(range)) => store(&mut known(), LimitRange { spec: None, ..range }),
                Err(error) => tracing::warn!(%error, "LimitRanges can't be watched, so sidecars may not fit them"),
            }
            ready(())
        });
        follow.await;
    }

    /// The nearest resources that the namespace allows, if it has limits.
    pub fn fit(&self, namespace: &str, wanted: &Resources) -> Option<Resources> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Some(known.get(namespace)?.values().flatten().fold(wanted.clone(), Resources::within))
    }
}

fn store(known: &mut Known, range: LimitRange) {
    let (namespace, name) = (range.namespace().unwrap_or_default(), range.name_any());
    let limits = range
        .spec
        .into_iter()
        .flat_map(|spec| spec.limits)
        .filter(|limit| limit.type_ == "Container");
    let ranges = known.entry(namespace.clone()).or_default();
    ranges.insert(name, limits.collect());
    ranges.retain(|_, limits| !limits.is_empty());
    if ranges.is_empty() {
        known.remove(&namespace);
    }
}
