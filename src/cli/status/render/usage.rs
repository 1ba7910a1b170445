//! What a run has used, beside its limits.

use trialtap_core::failure::SHM_PATH;
use trialtap_core::text::size;
use trialtap_core::usage::{GpuUsage, Usage, rounded};

/// Such as `CPU 1.9 of 2 cores, throttled 4%; memory up to 3.1 GiB of 8 GiB`.
pub fn of_container(usage: &Usage) -> String {
    let cpu = usage.cpu_cores.map(|cores| {
        let limit = usage.cpu_limit_cores.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let throttled = usage.cpu_throttled_percent.filter(|percent| *percent >= 1.0);
        let throttled = throttled.map(|it| format!(", throttled {it:.0}%")).unwrap_or_default();
        format!("CPU {}{limit} cores{throttled}", rounded(cores, 2))
    });
    let memory = peak("memory", usage.memory_peak_bytes, usage.memory_limit_bytes);
    let shm =
        peak(SHM_PATH, usage.shm_peak_bytes.filter(|it| *it >= 1 << 20), usage.shm_limit_bytes);
    Vec::from_iter([cpu, memory, shm].into_iter().flatten()).join("; ")
}

/// Such as `8 NVIDIA H100: 91 to 97% used; memory up to 61 GiB of 80 GiB; 612 of 700 W`.
pub fn of_gpus(Usage { gpus, .. }: &Usage) -> String {
    let Some(fullest) = gpus.iter().max_by_key(|gpu| gpu.memory_peak_bytes) else {
        return String::new();
    };
    let range = |figure: fn(&GpuUsage) -> Option<f64>| {
        let figures = gpus.iter().filter_map(figure).map(|figure| figure.round() as u64);
        let (least, most) = figures.clone().min().zip(figures.max())?;
        Some(if least == most { most.to_string() } else { format!("{least} to {most}") })
    };
    let limit =
        range(|gpu| gpu.power_limit_watts).map(|it| format!(" of {it}")).unwrap_or_default();
    let figures = [
        range(|gpu| gpu.utilization_percent).map(|percent| format!("{percent}% used")),
        peak("memory", fullest.memory_peak_bytes, fullest.memory_limit_bytes),
        range(|gpu| gpu.power_watts).map(|watts| format!("{watts}{limit} W")),
    ];
    let figures = Vec::from_iter(figures.into_iter().flatten()).join("; ");
    let are_alike = gpus.iter().all(|gpu| gpu.name == fullest.name);
    let name = if are_alike { &fullest.name } else { "of several models" };
    format!("{} {name}: {figures}", gpus.len()).trim_end_matches([':', ' ']).to_owned()
}

fn peak(name: &str, bytes: Option<u64>, limit: Option<u64>) -> Option<String> {
    let limit = limit.map(|limit| format!(" of {}", size(limit))).unwrap_or_default();
    Some(format!("{name} up to {}{limit}", size(bytes?)))
}
