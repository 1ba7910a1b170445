//! Watches the cluster's LimitRanges, since the API server refuses a pod whose sidecar breaks one.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::LimitRange;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use parking_lot::RwLock;

use crate::inject::NamespaceLimits;

/// A burst of changes costs one merge for each so many of them.
const CHANGES_PER_MERGE: usize = 1024;

/// What each namespace allows. It is empty until [`Self::watch`] has listed the LimitRanges.
///
/// A reflector's store can find a namespace's objects only by scanning them all. So they are merged
/// by namespace when they change, and an admission costs one look-up.
#[derive(Clone, Default)]
pub struct LimitRanges(Arc<RwLock<HashMap<String, Arc<NamespaceLimits>>>>);

impl LimitRanges {
    /// Keeps the limits up to date. Never returns.
    pub async fn watch(self, client: kube::Client) {
        let (store, writer) = reflector::store();
        let events = watcher(Api::<LimitRange>::all(client), watcher::Config::default())
            .default_backoff()
            // Most of the metadata is never read, and it is most of the object.
            .modify(|range| {
                range.metadata.managed_fields = None;
                range.metadata.annotations = None;
            });
        let mut batches = pin!(reflector(writer, events).ready_chunks(CHANGES_PER_MERGE));
        while let Some(batch) = batches.next().await {
            for error in batch.into_iter().filter_map(Result::err) {
                tracing::warn!(%error, "LimitRanges can't be watched, so sidecars may not fit them");
            }
            let mut merged = HashMap::<_, Arc<NamespaceLimits>>::new();
            for range in store.state() {
                let limits = merged.entry(range.namespace().unwrap_or_default()).or_default();
                for item in range.spec.iter().flat_map(|spec| &spec.limits) {
                    Arc::make_mut(limits).add(item);
                }
            }
            *self.0.write() = merged;
        }
    }

    /// `None` if the namespace has no LimitRange.
    pub fn of_namespace(&self, namespace: &str) -> Option<Arc<NamespaceLimits>> {
        self.0.read().get(namespace).cloned()
    }
}
