//! What the sidecar asks for in a pod that has `resources` of its own, which its containers' requests must fit into.

use std::borrow::Cow;

use serde::Serialize;

use super::patch::Patch;
use super::pod::Pod;
use super::resources::{Amount, Demand, Quantity, Resources};

/// The sidecar's `resources`.
#[derive(Serialize)]
pub struct Requirements<'a> {
    requests: Quantities<'a>,
    limits: Quantities<'a>,
}

#[derive(Serialize)]
struct Quantities<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Cow<'a, Quantity>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Cow<'a, Quantity>>,
}

/// Gives the sidecar's resources, and adds to the patch where the pod's budget has to grow for them.
pub fn share<'a>(pod: &Pod, wanted: &'a Resources, patch: &mut Patch) -> Requirements<'a> {
    let [cpu_request, cpu_limit] = request_and_limit(pod, "cpu", &wanted.cpu, patch);
    let [memory_request, memory_limit] = request_and_limit(pod, "memory", &wanted.memory, patch);
    Requirements {
        requests: Quantities { cpu: cpu_request, memory: memory_request },
        limits: Quantities { cpu: cpu_limit, memory: memory_limit },
    }
}

fn request_and_limit<'a>(
    pod: &Pod,
    name: &str,
    wanted: &'a Amount,
    patch: &mut Patch,
) -> [Option<Cow<'a, Quantity>>; 2] {
    // The request equals the limit, so that a Guaranteed pod stays Guaranteed.
    let whole = [(); 2].map(|()| Some(Cow::Borrowed(&wanted.quantity)));
    let Some(own) = &pod.spec.resources else { return whole };
    let budget = [&own.requests, &own.limits].map(|side| side.as_ref()?.get(name));
    if budget.iter().all(Option::is_none) {
        return whole;
    }
    let [request, limit] = budget.map(|raw| raw?.get().trim_matches('"').parse::<Quantity>().ok());
    match wanted.demand {
        // The sidecar shares the budget: a request on top might exceed it.
        Demand::Nothing => [None, None],
        // What is left out would be filled in, and might exceed it too.
        Demand::Defaults => {
            let limit = limit.filter(|limit| limit.is_below(&wanted.quantity));
            [
                Some(Cow::Owned(Quantity::zero())),
                Some(limit.map_or(Cow::Borrowed(&wanted.quantity), Cow::Owned)),
            ]
        }
        Demand::Request => {
            for (side, total) in [("requests", request), ("limits", limit)] {
                if let Some(total) = total {
                    patch.add(
                        format_args!("/spec/resources/{side}/{name}"),
                        total.plus(&wanted.quantity),
                    );
                }
            }
            whole
        }
    }
}
