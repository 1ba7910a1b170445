//! A pod's requests and limits before injection, added up as Kubernetes adds them.

use serde_json::value::RawValue;

use super::quantity::{Millis, parse_millis};
use crate::inject::pod::{Amounts, Pod, Requirements};

/// What a pod asks for without the sidecar.
#[derive(Default)]
pub struct PodResources {
    pub cpu: ResourceTotals,
    pub memory: ResourceTotals,
    pub storage: ResourceTotals,
    /// Whether its quality-of-service class is Guaranteed.
    pub is_guaranteed: bool,
}

/// What a pod asks for of one resource.
#[derive(Default)]
pub struct ResourceTotals {
    pub requests: ContainerSum,
    pub limits: ContainerSum,
    /// From the pod's own `resources`, which take the place of its containers' sum.
    pub pod_level: RequestAndLimit,
}

/// The containers' requests or limits for one resource. The pod's amount is the larger field.
#[derive(Default)]
pub struct ContainerSum {
    /// The sum over the containers that run until the pod ends. The sidecar adds to this one.
    pub running: Millis,
    /// The most that any init container needs, together with the sidecars that start before it.
    pub init_peak: Millis,
    /// Whether any container names an amount.
    pub is_set: bool,
}

/// One resource of one container, or of the pod's own `resources`.
#[derive(Clone, Copy, Default)]
pub struct RequestAndLimit {
    pub request: Option<Millis>,
    pub limit: Option<Millis>,
}

impl PodResources {
    pub fn of(pod: &Pod) -> Self {
        let mut totals = Self::default();
        let mut all_are_guaranteed = true;
        let mut add = |requirements: Requirements, keeps_running: bool| {
            let [cpu, memory, storage] = RequestAndLimit::of_each_resource(requirements);
            all_are_guaranteed &= cpu.is_guaranteed() && memory.is_guaranteed();
            totals.cpu.add(cpu, keeps_running);
            totals.memory.add(memory, keeps_running);
            totals.storage.add(storage, keeps_running);
        };
        // The order in which they start matters for the peak.
        for container in pod.init_containers() {
            add(container.requirements(), container.restart_policy.as_deref() == Some("Always"));
        }
        for container in pod.spec.containers.iter() {
            add(container.requirements(), true);
        }

        // A pod's own `resources` can't name storage.
        let [cpu, memory, _] =
            RequestAndLimit::of_each_resource(pod.spec.resources.unwrap_or_default());
        totals.cpu.pod_level = cpu;
        totals.memory.pod_level = memory;
        // A cluster may have pod-level resources switched off, so either way of qualifying counts.
        totals.is_guaranteed =
            all_are_guaranteed || (cpu.is_guaranteed() && memory.is_guaranteed());
        totals
    }
}

impl ResourceTotals {
    fn add(&mut self, container: RequestAndLimit, keeps_running: bool) {
        // A request that is left out becomes equal to the limit.
        self.requests.add(container.request.or(container.limit), keeps_running);
        self.limits.add(container.limit, keeps_running);
    }
}

impl ContainerSum {
    fn add(&mut self, amount: Option<Millis>, keeps_running: bool) {
        let Some(amount) = amount else { return };
        self.is_set = true;
        if keeps_running {
            self.running += amount;
        } else {
            self.init_peak = self.init_peak.max(self.running + amount);
        }
    }

    /// The pod's amount once it has a sidecar with this one.
    pub fn with_sidecar(&self, amount: Millis) -> Millis {
        self.init_peak.max(self.running + amount)
    }
}

impl RequestAndLimit {
    /// CPU, memory and storage.
    fn of_each_resource(requirements: Requirements) -> [Self; 3] {
        let millis = |raw: Option<&RawValue>| parse_millis(raw?.get().trim_matches('"'));
        let pair = |request, limit| Self { request: millis(request), limit: millis(limit) };
        let requests: Amounts = requirements.requests.unwrap_or_default();
        let limits: Amounts = requirements.limits.unwrap_or_default();
        [
            pair(requests.cpu, limits.cpu),
            pair(requests.memory, limits.memory),
            pair(requests.ephemeral_storage, limits.ephemeral_storage),
        ]
    }

    pub fn is_set(self) -> bool {
        self.request.is_some() || self.limit.is_some()
    }

    fn is_guaranteed(self) -> bool {
        self.limit.is_some_and(|limit| limit > 0 && self.request.unwrap_or(limit) == limit)
    }
}
