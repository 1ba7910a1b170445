//! What a namespace's LimitRanges allow. The API server refuses a pod that breaks any of them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LimitRangeItem;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;

use super::quantity::{Millis, ONE, Quantity};

/// All of a namespace's LimitRanges, merged into the tightest bounds. The default has none.
#[derive(Debug, Clone, Default)]
pub struct NamespaceLimits {
    pub(super) cpu: ResourceBounds,
    pub(super) memory: ResourceBounds,
    pub(super) storage: ResourceBounds,
}

/// The bounds on one resource.
#[derive(Debug, Clone, Default)]
pub struct ResourceBounds {
    /// These hold for each container.
    pub container: Bounds,
    /// These hold for a pod's total.
    pub pod: Bounds,
}

/// The bounds that the items of one `type` set.
#[derive(Debug, Clone, Default)]
pub struct Bounds {
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    /// `maxLimitRequestRatio`
    max_ratio: Option<Quantity>,
    has_defaults: bool,
}

impl NamespaceLimits {
    /// Tightens the limits by one item of a LimitRange.
    pub fn add(&mut self, item: &LimitRangeItem) {
        let resources = [
            ("cpu", &mut self.cpu),
            ("memory", &mut self.memory),
            ("ephemeral-storage", &mut self.storage),
        ];
        for (name, bounds) in resources {
            match item.type_.as_str() {
                "Container" => bounds.container.add(item, name),
                "Pod" => bounds.pod.add(item, name),
                _ => {}
            }
        }
    }
}

impl Bounds {
    fn add(&mut self, item: &LimitRangeItem, resource: &str) {
        let amount = |list: &Option<BTreeMap<String, ApiQuantity>>| {
            list.as_ref()?.get(resource)?.0.parse::<Quantity>().ok()
        };
        let both = |old: &mut Option<Quantity>, list| old.take().into_iter().chain(amount(list));
        self.min = both(&mut self.min, &item.min).max_by_key(Quantity::millis);
        self.max = both(&mut self.max, &item.max).min_by_key(Quantity::millis);
        self.max_ratio =
            both(&mut self.max_ratio, &item.max_limit_request_ratio).min_by_key(Quantity::millis);
        self.has_defaults |= amount(&item.default).or(amount(&item.default_request)).is_some();
    }

    /// Raises an amount to the minimum, or lowers it to the maximum.
    pub fn clamp(&self, amount: &Quantity) -> Quantity {
        match (&self.min, &self.max) {
            (Some(min), _) if amount.millis() < min.millis() => min.clone(),
            (_, Some(max)) if amount.millis() > max.millis() => max.clone(),
            _ => amount.clone(),
        }
    }

    /// Whether a request of zero, or none, is refused.
    pub fn needs_request(&self) -> bool {
        self.min.is_some() || self.max_ratio.is_some()
    }

    /// Whether the API server fills in a request or a limit that is left out. A maximum serves as
    /// the default limit.
    pub fn fills_in_defaults(&self) -> bool {
        self.has_defaults || self.max.is_some()
    }

    /// The highest limit that may go with this request.
    pub fn highest_limit(&self, request: Millis) -> Millis {
        let by_max = self.max.as_ref().map_or(Millis::MAX, Quantity::millis);
        let Some(ratio) = self.max_ratio.as_ref().map(Quantity::millis) else { return by_max };
        let by_ratio = request.saturating_mul(ratio) / ONE;
        by_max.min(by_ratio.saturating_sub(rounding_margin(ratio)))
    }

    /// The lowest request that may go with this limit.
    pub fn lowest_request(&self, limit: Millis) -> Millis {
        let by_min = self.min.as_ref().map_or(0, Quantity::millis);
        let Some(ratio) = self.max_ratio.as_ref().map(Quantity::millis) else { return by_min };
        let by_ratio = limit.saturating_mul(ONE).div_ceil(ratio);
        by_min.max(by_ratio + rounding_margin(ratio))
    }
}

/// The API server divides a limit by its request in floating point, so it may refuse amounts that
/// meet a ratio such as 2.007 exactly. Only a whole ratio is sure to come out exact.
fn rounding_margin(ratio: Millis) -> Millis {
    Millis::from(!ratio.is_multiple_of(ONE))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn amounts_move_only_as_far_as_a_limit_needs() {
        let fitted = |mut item: Value| {
            item["type"] = json!("Container");
            let mut limits = NamespaceLimits::default();
            limits.add(&serde_json::from_value(item).unwrap());
            json!([
                limits.cpu.container.clamp(&"100m".parse().unwrap()),
                limits.memory.container.clamp(&"64Mi".parse().unwrap()),
            ])
        };
        let loose = json!({"min": {"cpu": "0", "memory": "64M"}, "max": {"cpu": "2"}});
        assert_eq!(fitted(loose), json!(["100m", "64Mi"]));
        let tight = json!({"min": {"cpu": "1"}, "max": {"memory": "64M"}});
        assert_eq!(fitted(tight), json!(["1", "64M"]));
    }
}
