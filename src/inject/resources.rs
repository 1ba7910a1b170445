//! The sidecar's CPU and memory.

use std::str::FromStr;

use k8s_openapi::api::core::v1::LimitRangeItem;
use serde::Serialize;

#[derive(Debug, Clone)]
pub struct Resources {
    pub cpu: Quantity,
    pub memory: Quantity,
}

/// An amount above zero in Kubernetes' notation, such as `100m` or `64Mi`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Quantity {
    text: String,
    #[serde(skip)]
    value: f64,
}

impl Resources {
    /// Raises each amount to the limit's minimum, or lowers it to its maximum.
    pub fn within(self, limit: &LimitRangeItem) -> Self {
        let fit = |wanted: Quantity, name: &str| {
            let [min, max] = [&limit.min, &limit.max].map(|side| side.as_ref()?.get(name)?.0.parse::<Quantity>().ok());
            min.filter(|min| wanted.value < min.value).or(max.filter(|max| wanted.value > max.value)).unwrap_or(wanted)
        };
        Self { cpu: fit(self.cpu, "cpu"), memory: fit(self.memory, "memory") }
    }
}

impl Quantity {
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
            let wanted = Resources { cpu: "100m".parse().unwrap(), memory: "64Mi".parse().unwrap() };
            let Resources { cpu, memory } = wanted.within(&serde_json::from_value(limit).unwrap());
            [cpu.text, memory.text]
        };
        assert_eq!(fitted(json!({"min": {"cpu": "0", "memory": "64M"}, "max": {"cpu": "2"}})), ["100m", "64Mi"]);
        assert_eq!(fitted(json!({"min": {"cpu": "1"}, "max": {"memory": "64M"}})), ["1", "64M"]);
    }

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        for (text, value) in [("500m", 0.5), ("1.5", 1.5), ("64Mi", 67_108_864.0), ("1e3", 1000.0), ("2G", 2e9)] {
            assert_eq!(text.parse::<Quantity>().unwrap().value, value, "{text}");
        }
        for text in ["", "Mi", "64MB", "64 Mi", "1K", "0", "-1", "inf", "nan"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
