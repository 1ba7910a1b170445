//! The sidecar's CPU and memory.

use super::limit_range::{NamespaceLimits, ResourceBounds};
use super::quantity::{Millis, ONE, Quantity};
use super::totals::{PodResources, ResourceTotals};

static DEFAULT_CPU_REQUEST: Quantity = Quantity::constant("100m", 100);
/// Lets the collector catch up with a burst of output. It is a limit, and not the lack of one,
/// because a quota on `limits.cpu` refuses a container that has none.
const DEFAULT_CPU_LIMIT: Millis = ONE;

/// The CPU and memory that the operator wants for the sidecar, each as both request and limit.
#[derive(Debug, Clone)]
pub struct SidecarSize {
    /// `None` gives a small request, and a higher limit where the pod allows one.
    pub cpu: Option<Quantity>,
    pub memory: Quantity,
}

/// What the sidecar gets of one resource.
pub struct Allotment {
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
}

/// A new value for `resources.LIST.RESOURCE` of the pod itself.
pub struct PodLevelRaise {
    pub list: &'static str,
    pub resource: &'static str,
    pub total: Quantity,
}

/// The sidecar's memory. Adds to `raises` where the pod's own `resources` must grow for it.
pub fn memory(
    size: &SidecarSize,
    pod: &PodResources,
    limits: &NamespaceLimits,
    raises: &mut Vec<PodLevelRaise>,
) -> Allotment {
    allot("memory", &size.memory, &pod.memory, &limits.memory, raises)
}

/// The sidecar's CPU. Adds to `raises` where the pod's own `resources` must grow for it.
pub fn cpu(
    size: &SidecarSize,
    pod: &PodResources,
    limits: &NamespaceLimits,
    raises: &mut Vec<PodLevelRaise>,
) -> Allotment {
    let wanted = size.cpu.as_ref().unwrap_or(&DEFAULT_CPU_REQUEST);
    let mut allotment = allot("cpu", wanted, &pod.cpu, &limits.cpu, raises);
    // A limit above the request would cost a Guaranteed pod its class.
    if size.cpu.is_none()
        && !pod.is_guaranteed
        && let (Some(request), Some(limit)) = (&allotment.request, &mut allotment.limit)
    {
        let highest = highest_limit(request.millis(), &pod.cpu, &limits.cpu);
        let burst = highest.min(DEFAULT_CPU_LIMIT);
        if burst > limit.millis() {
            *limit = Quantity::from_millis(burst);
        }
    }
    allotment
}

/// Gives the sidecar `wanted` as both request and limit, or the nearest that the pod can take.
fn allot(
    resource: &'static str,
    wanted: &Quantity,
    pod: &ResourceTotals,
    bounds: &ResourceBounds,
    raises: &mut Vec<PodLevelRaise>,
) -> Allotment {
    let amount = bounds.container.clamp(wanted);
    let pod_level = pod.pod_level;
    if !pod_level.is_set() {
        return Allotment { request: Some(amount.clone()), limit: Some(amount) };
    }
    // The containers' requests must fit into the pod's own, and may fill it already.
    if bounds.container.needs_request() {
        for (list, total) in [("requests", pod_level.request), ("limits", pod_level.limit)] {
            let Some(total) = total else { continue };
            let total = Quantity::from_millis(total + amount.millis());
            raises.push(PodLevelRaise { list, resource, total });
        }
        Allotment { request: Some(amount.clone()), limit: Some(amount) }
    } else if bounds.container.fills_in_defaults() {
        // A default might not fit, so both amounts are spelled out.
        let limit = match pod_level.limit {
            Some(pod_limit) if pod_limit < amount.millis() => Quantity::from_millis(pod_limit),
            _ => amount,
        };
        Allotment { request: Some(Quantity::from_millis(0)), limit: Some(limit) }
    } else {
        // With no amounts of its own, the sidecar shares the pod's.
        Allotment { request: None, limit: None }
    }
}

/// The highest limit with which the API server admits a sidecar that has this request.
fn highest_limit(request: Millis, pod: &ResourceTotals, bounds: &ResourceBounds) -> Millis {
    // `allot` has raised each pod-level amount by the sidecar's request.
    let raised = |total: Millis| total + request;
    let by_pod = match pod.pod_level.limit {
        // The pod's own limit caps each container's, and a LimitRange for pods looks only at that.
        Some(pod_limit) => raised(pod_limit),
        None => {
            let pod_request =
                pod.pod_level.request.map_or_else(|| pod.requests.with_sidecar(request), raised);
            bounds.pod.highest_limit(pod_request).saturating_sub(pod.limits.running)
        }
    };
    by_pod.min(bounds.container.highest_limit(request))
}
