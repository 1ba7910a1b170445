//! Asks `nvidia-smi` about the GPUs. A static program can't load NVIDIA's library.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use trialtap_core::text::{clip, printable};
use trialtap_core::usage::GpuUsage;

use super::usage::GpuLook;
use crate::subreaper::Subreaper;

/// One field that the driver does not know would fail the whole call. The name may hold commas.
const QUERY: &str = "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total,power.draw,\
                     enforced.power.limit,name";
/// GKE mounts the driver here, and puts it on no path.
const GKE_PROGRAM: &str = "/usr/local/nvidia/bin/nvidia-smi";
const GKE_LIBRARIES: &str = "/usr/local/nvidia/lib64";
/// A call has taken 6 s on a large server.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: usize = 16 << 10;
const MAX_GPUS: usize = 64;

/// Gives each look to `take`, until that returns false.
pub fn watch(subreaper: &Subreaper, take: impl Fn(GpuLook) -> bool) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).map(|folder| folder.join("nvidia-smi"));
    let Some(program) = on_path.chain([PathBuf::from(GKE_PROGRAM)]).find(|it| it.is_file()) else {
        take(GpuLook::failed("nvidia-smi is not on PATH".to_owned()));
        return;
    };
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let mut pause_with_no_gpu = Some(Duration::from_secs(10));
    loop {
        let start = Instant::now();
        let look = match call(&program, subreaper) {
            Ok((output, status)) => parse(&output, status, visible.as_deref()),
            Err(cause) => GpuLook::failed(cause),
        };
        // A call of up to 15 ms then takes a thousandth of a core.
        let pause =
            (start.elapsed() * 1000).clamp(Duration::from_secs(10), Duration::from_secs(15));
        // An image may have the tool on a node that has no driver, where each call is slow to fail.
        pause_with_no_gpu.take_if(|_| !look.gpus.is_empty());
        if !take(look) {
            return;
        }
        std::thread::sleep(pause_with_no_gpu.unwrap_or(pause));
        pause_with_no_gpu = pause_with_no_gpu.map(|it| (it * 2).min(Duration::from_secs(600)));
    }
}

/// The tool's output and its exit status.
fn call(program: &Path, subreaper: &Subreaper) -> Result<(String, u8), String> {
    let mut command = Command::new(program);
    command.args(["--format=csv,noheader,nounits", QUERY]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    if program == Path::new(GKE_PROGRAM) {
        command.env("LD_LIBRARY_PATH", GKE_LIBRARIES);
    }
    let started = subreaper.start_tool(&mut command);
    let mut pipe = started.map_err(|error| format!("nvidia-smi can't be run: {error}"))?;
    let deadline = Instant::now() + TIMEOUT;
    let (mut output, mut piece) = (Vec::new(), [0; 1024]);
    while output.len() < MAX_OUTPUT_BYTES {
        let left = PollTimeout::try_from(deadline.duration_since(Instant::now()));
        let readable = &mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
        let is_ready = poll(readable, left.unwrap_or(PollTimeout::ZERO)) == Ok(1);
        match is_ready.then(|| pipe.read(&mut piece)) {
            Some(Ok(count @ 1..)) => output.extend(&piece[..count]),
            _ => break,
        }
    }
    drop(pipe);
    let status = subreaper.await_tool(deadline);
    subreaper.end_tool();
    let status = status.ok_or(format!("nvidia-smi gave no answer in {TIMEOUT:?}"))?;
    Ok((String::from_utf8_lossy(&output).into_owned(), status))
}

/// `visible` is the value of `CUDA_VISIBLE_DEVICES`, which the tool itself pays no heed to.
fn parse(output: &str, status: u8, visible: Option<&str>) -> GpuLook {
    let mut look = GpuLook::default();
    let mut rows = Vec::new();
    for line in output.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match row(line).filter(|_| rows.len() < MAX_GPUS) {
            Some(row) => rows.push(row),
            None => {
                let said = || format!("nvidia-smi said `{}`", printable(&clip(line, 160)));
                look.problem.get_or_insert_with(said);
            }
        }
    }
    if status != 0 {
        look.problem.get_or_insert(format!("nvidia-smi exited with code {status}"));
    }
    let is_visible = |(uuid, gpu): &(&str, GpuUsage)| {
        // A MIG device's id does not tell its GPU.
        let names = |it: &str| {
            it.parse() == Ok(gpu.index)
                || (it.starts_with("GPU-") && uuid.starts_with(it))
                || it.starts_with("MIG-")
        };
        visible.is_none_or(|list| list.split(',').map(str::trim).any(names))
    };
    look.gpus = rows.into_iter().filter(is_visible).map(|(_, gpu)| gpu).collect();
    look
}

/// A cell that is no number, such as `[N/A]` under MIG, is absent.
fn row(line: &str) -> Option<(&str, GpuUsage)> {
    let cells: Vec<_> = line.splitn(8, ',').map(str::trim).collect();
    let [index, uuid, utilization, used, total, power, power_limit, name] = cells[..] else {
        return None;
    };
    let up_to = |cell: &str, max: f64| cell.parse().ok().filter(|it| (0.0..=max).contains(it));
    let bytes = |mebibytes| Some((up_to(mebibytes, 1e9)? * f64::from(1 << 20)) as u64);
    let gpu = GpuUsage {
        index: index.parse().ok().filter(|&index| (index as usize) < MAX_GPUS)?,
        name: clip(name, 64).into_owned(),
        utilization_percent: up_to(utilization, 100.0),
        memory_peak_bytes: bytes(used),
        memory_limit_bytes: bytes(total),
        power_watts: up_to(power, 1e5),
        power_limit_watts: up_to(power_limit, 1e5),
    };
    Some((uuid, gpu))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gpus_that_the_command_may_use_count() {
        let output = "0, GPU-aa1, 9, 1, 2, 3, 4, A\n1, GPU-bb2, 9, 1, 2, 3, 4, B\n";
        for (visible, indexes) in [
            (None, &[0, 1][..]),
            (Some("1"), &[1]),
            (Some("1, 0"), &[0, 1]),
            (Some("GPU-bb"), &[1]),
            (Some(""), &[]),
            (Some("-1"), &[]),
        ] {
            let found = parse(output, 0, visible).gpus.into_iter().map(|gpu| gpu.index);
            assert_eq!(Vec::from_iter(found), indexes, "{visible:?}");
        }
    }
}
