//! The sidecar's requests and limits.
//!
//! [`SidecarSize`] is what the operator wants, and [`NamespaceLimits`] is what the LimitRanges
//! allow. [`fit`] works out from these and from the pod's own resources what the sidecar gets.

mod compute;
mod limit_range;
mod quantity;
mod storage;
mod totals;

use serde::Serialize;

pub use compute::SidecarSize;
pub use limit_range::NamespaceLimits;
pub use quantity::Quantity;

use super::decision::Note;
use super::patch::Patch;
use super::pod::Pod;
use totals::PodResources;

/// The sidecar's `resources`, and what follows from them for the launcher and the pod.
#[derive(Serialize)]
pub struct SidecarResources {
    requests: ResourceList,
    limits: ResourceList,
    /// Set where the launcher's usual spool would not fit into the storage limit.
    #[serde(skip)]
    pub spool_limit_mib: Option<u64>,
    #[serde(skip)]
    pod_level_raises: Vec<compute::PodLevelRaise>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ResourceList {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ephemeral_storage: Option<Quantity>,
}

/// Fits the sidecar into its pod and namespace. `wrapped` says whether there is a launcher.
pub fn fit(
    pod: &Pod,
    size: &SidecarSize,
    limits: &NamespaceLimits,
    wrapped: bool,
    warnings: &mut Vec<Note>,
) -> SidecarResources {
    let pod = PodResources::of(pod);
    let mut pod_level_raises = Vec::new();
    let cpu = compute::cpu(size, &pod, limits, &mut pod_level_raises);
    let memory = compute::memory(size, &pod, limits, &mut pod_level_raises);
    let storage = storage::fit(&pod.storage, &limits.storage, wrapped, warnings);
    SidecarResources {
        requests: ResourceList {
            cpu: cpu.request,
            memory: memory.request,
            ephemeral_storage: storage.request,
        },
        limits: ResourceList {
            cpu: cpu.limit,
            memory: memory.limit,
            ephemeral_storage: storage.limit,
        },
        spool_limit_mib: storage.spool_limit_mib,
        pod_level_raises,
    }
}

impl SidecarResources {
    /// Raises the pod's own `resources`, where they would otherwise not hold the sidecar's request.
    pub fn raise_pod_level(&self, patch: &mut Patch) {
        for raise in &self.pod_level_raises {
            let compute::PodLevelRaise { list, resource, total } = raise;
            patch.add(format_args!("/spec/resources/{list}/{resource}"), total);
        }
    }
}
