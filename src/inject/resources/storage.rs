//! The sidecar's `ephemeral-storage`.
//!
//! If any container has such a limit, the kubelet evicts the pod once its logs, writable layers and
//! emptyDirs together pass the sum of the limits. So the sidecar's limit adds room for all that
//! trialtap stores. In a pod with no such limit it gets none, as that would become the whole pod's.

use trialtap_core::storage_budget::{MIN_SPOOL_MIB, SPOOL_MIB, WITHOUT_SPOOL_MIB};

use super::Allotment;
use super::limit_range::ResourceBounds;
use super::quantity::{MIB, Millis, ONE, Quantity};
use super::totals::ResourceTotals;
use crate::inject::decision::{Code, Note};

/// Raises the pod's limit by what trialtap stores, as far as the namespace allows. Only a pod that
/// is `wrapped` has a spool. Also gives the spool's limit in MiB, where the usual one does not fit.
pub(super) fn fit(
    pod: &ResourceTotals,
    bounds: &ResourceBounds,
    wrapped: bool,
    warnings: &mut Vec<Note>,
) -> (Allotment, Option<u64>) {
    if !pod.limits.is_set {
        return (Allotment::default(), None);
    }
    let (usual_spool_mib, least_spool_mib) =
        if wrapped { (SPOOL_MIB, MIN_SPOOL_MIB) } else { (0, 0) };
    let limit_before = pod.limits.with_sidecar(0);
    let limit_wanted = limit_before + Millis::from(WITHOUT_SPOOL_MIB + usual_spool_mib) * MIB;
    let limit_allowed = bounds.pod.max.as_ref().map_or(Millis::MAX, Quantity::millis);
    // Where an init container's limit is the pod's, the sidecar's must first make up the gap to it.
    let limit = limit_wanted.min(limit_allowed).saturating_sub(pod.limits.running);
    let limit = bounds.container.clamp(&Quantity::from_millis(limit));

    let added_mib = (pod.limits.with_sidecar(limit.millis()) - limit_before) / MIB;
    let added_mib = u64::try_from(added_mib).unwrap_or(u64::MAX);
    let needed_mib = WITHOUT_SPOOL_MIB + least_spool_mib;
    if added_mib < needed_mib {
        warnings.push(Code::StorageShort.with(format!(
            "a LimitRange leaves trialtap {added_mib}Mi of ephemeral-storage, and it needs \
             {needed_mib}Mi: raise `max`, or the pod may be evicted"
        )));
    }
    let spool_mib = added_mib.saturating_sub(WITHOUT_SPOOL_MIB).max(least_spool_mib);
    let spool_limit_mib = (spool_mib < usual_spool_mib).then_some(spool_mib);
    if limit.millis() == 0 {
        return (Allotment::default(), spool_limit_mib);
    }
    let request = lowest_request(limit.millis(), pod, bounds);
    (Allotment { request: Some(request), limit: Some(limit) }, spool_limit_mib)
}

/// The least that the sidecar may request with this limit, so that it hardly bears on scheduling.
/// Zero has to be spelled out, because a request that is left out becomes equal to the limit.
fn lowest_request(limit: Millis, pod: &ResourceTotals, bounds: &ResourceBounds) -> Quantity {
    let pod_needs = bounds.pod.lowest_request(pod.limits.with_sidecar(limit));
    let for_pod =
        if pod.requests.with_sidecar(0) < pod_needs { pod_needs - pod.requests.running } else { 0 };
    let request = for_pod.max(bounds.container.lowest_request(limit));
    let in_whole_bytes = request.next_multiple_of(ONE);
    Quantity::from_millis(in_whole_bytes.min(limit))
}
