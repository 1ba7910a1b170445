//! The sidecar's CPU and memory.

use std::str::FromStr;

use k8s_openapi::api::core::v1::LimitRangeItem;
use serde::Serialize;

#[derive(Debug, Clone)]
pub struct Resources {
    pub(super) cpu: Amount,
    pub(super) memory: Amount,
}

#[derive(Debug, Clone)]
pub(super) struct Amount {
    pub quantity: Quantity,
    pub demand: Demand,
}

/// What a namespace's LimitRanges want of each container, for one resource. A later one includes the earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    Nothing,
    /// A request or limit that is left out is filled in.
    Defaults,
    /// A request above zero.
    Request,
}

/// An amount in Kubernetes' notation, such as `100m` or `64Mi`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Quantity {
    text: String,
    #[serde(skip)]
    value: f64,
}

impl Resources {
    pub fn new(cpu: Quantity, memory: Quantity) -> Self {
        let [cpu, memory] =
            [cpu, memory].map(|quantity| Amount { quantity, demand: Demand::Nothing });
        Self { cpu, memory }
    }

    /// Raises each amount to the limit's minimum, or lowers it to its maximum.
    pub fn within(self, limit: &LimitRangeItem) -> Self {
        Self { cpu: self.cpu.within(limit, "cpu"), memory: self.memory.within(limit, "memory") }
    }
}

impl Amount {
    fn within(self, limit: &LimitRangeItem, name: &str) -> Self {
        let fields = [
            &limit.min,
            &limit.max,
            &limit.max_limit_request_ratio,
            &limit.default,
            &limit.default_request,
        ];
        let [min, max, ratio, default, default_request] =
            fields.map(|field| field.as_ref()?.get(name)?.0.parse::<Quantity>().ok());
        let demand = if min.is_some() || ratio.is_some() {
            Demand::Request
        } else if max.is_some() || default.is_some() || default_request.is_some() {
            Demand::Defaults
        } else {
            Demand::Nothing
        };
        let moved = min
            .filter(|min| self.quantity.is_below(min))
            .or(max.filter(|max| max.is_below(&self.quantity)));
        Self { quantity: moved.unwrap_or(self.quantity), demand: demand.max(self.demand) }
    }
}

impl Quantity {
    pub(super) fn zero() -> Self {
        Self { text: "0".to_owned(), value: 0.0 }
    }

    pub(super) fn is_below(&self, other: &Self) -> bool {
        self.value < other.value
    }

    /// The sum, in the thousandths that Kubernetes counts in.
    pub(super) fn plus(&self, other: &Self) -> Self {
        let thousandths: u128 =
            [self, other].map(|part| (part.value * 1000.0).round() as u128).iter().sum();
        Self { text: format!("{thousandths}m"), value: self.value + other.value }
    }

    /// Catches `100` for `100m`, which would leave every pod pending.
    pub fn sidecar_cpu(text: &str) -> Result<Self, &'static str> {
        let fix = "a bare number counts whole cores, and the sidecar has no use for over 16: write one such as 100m";
        Some(text.parse::<Self>()?).filter(|cores| cores.value <= 16.0).ok_or(fix)
    }

    /// The limit must hold the container runtime's own start-up, the collector and its postStart hook.
    pub fn sidecar_memory(text: &str) -> Result<Self, &'static str> {
        let fix = "the sidecar needs at least 16Mi, and a bare number counts bytes: write one such as 64Mi";
        Some(text.parse::<Self>()?).filter(|bytes| bytes.value >= f64::from(16 << 20)).ok_or(fix)
    }
}

impl FromStr for Quantity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
        const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        let text = text.trim();
        let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let decimal = DECIMAL.into_iter().zip((-3..).map(|power| 1000_f64.powi(power)));
        let binary = BINARY.into_iter().zip((1..).map(|power| 1024_f64.powi(power)));
        match (number.parse::<f64>(), decimal.chain(binary).find(|(known, _)| *known == suffix)) {
            (Ok(number), Some((_, scale))) if number > 0.0 && number.is_finite() => {
                Ok(Self { text: text.to_owned(), value: number * scale })
            }
            _ => Err("write an amount above zero, such as 100m, 1.5 or 64Mi"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amounts_move_only_as_far_as_a_limit_needs() {
        let fitted = |limit: serde_json::Value| {
            let wanted = Resources::new("100m".parse().unwrap(), "64Mi".parse().unwrap());
            let Resources { cpu, memory } = wanted.within(&serde_json::from_value(limit).unwrap());
            [cpu.quantity.text, memory.quantity.text]
        };
        assert_eq!(
            fitted(json!({"min": {"cpu": "0", "memory": "64M"}, "max": {"cpu": "2"}})),
            ["100m", "64Mi"]
        );
        assert_eq!(fitted(json!({"min": {"cpu": "1"}, "max": {"memory": "64M"}})), ["1", "64M"]);
    }

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        for (text, value) in
            [("500m", 0.5), ("1.5", 1.5), ("64Mi", 67_108_864.0), ("1e3", 1000.0), ("2G", 2e9)]
        {
            assert_eq!(text.parse::<Quantity>().unwrap().value, value, "{text}");
        }
        for text in ["", "Mi", "64MB", "64 Mi", "1K", "0", "-1", "inf", "nan"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
