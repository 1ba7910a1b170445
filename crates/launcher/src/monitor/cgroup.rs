//! The container's own counters, on cgroup v1 or v2. Any file may be missing, and a limit may change
//! while the container runs, so each look reads them all.

use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};

use super::usage::{Look, Throttling};

/// cgroup v1 spells "no limit" as a number near 2^63.
const NO_LIMIT_FROM: u64 = 1 << 60;

/// The directory of each controller. On cgroup v2 they are all the same.
#[derive(Clone, Default)]
pub struct Cgroup {
    cpu: Option<PathBuf>,
    cpuacct: Option<PathBuf>,
    memory: Option<PathBuf>,
}

impl Cgroup {
    pub fn find() -> Self {
        let own = ProcessCGroups::from_file("/proc/self/cgroup").map(|it| it.0).unwrap_or_default();
        let mounts = super::mounts();
        // A hierarchy's root counts the whole machine. Only it has the first file, or lacks the others.
        let is_container = |path: &PathBuf| {
            let has = |name: &str| path.join(name).exists();
            !has("release_agent") && (has("cgroup.type") || has("tasks"))
        };
        let [cpu, cpuacct, memory] = ["cpu", "cpuacct", "memory"]
            .map(|controller| directory_of(controller, &own, &mounts).filter(is_container));
        Self { cpu, cpuacct, memory }
    }

    pub fn look(&self) -> Look {
        let cpu_stat = read(&self.cpu, "cpu.stat").unwrap_or_default();
        let seconds = |count: Option<u64>, per_second: f64| count.map(|it| it as f64 / per_second);
        let throttling = || {
            Some(Throttling {
                periods: field(&cpu_stat, "nr_periods")?,
                throttled_periods: field(&cpu_stat, "nr_throttled")?,
                seconds: seconds(field(&cpu_stat, "throttled_usec"), 1e6)
                    .or(seconds(field(&cpu_stat, "throttled_time"), 1e9))?,
            })
        };
        Look {
            cpu_seconds: seconds(field(&cpu_stat, "usage_usec"), 1e6)
                .or_else(|| seconds(number(&self.cpuacct, "cpuacct.usage"), 1e9)),
            cpu_limit_cores: self.cpu_limit(),
            throttling: throttling(),
            memory_kills: self.memory_kills(),
            ..self.look_at_memory()
        }
    }

    pub fn look_at_memory(&self) -> Look {
        let stat = read(&self.memory, "memory.stat").unwrap_or_default();
        let stat = |v1, v2| field(&stat, v1).or_else(|| field(&stat, v2));
        let file = |v2, v1| number(&self.memory, v2).or_else(|| number(&self.memory, v1));
        let with_cache = file("memory.current", "memory.usage_in_bytes");
        let cache = stat("total_inactive_file", "inactive_file");
        let shared = stat("total_shmem", "shmem").unwrap_or(0);
        Look {
            memory_bytes: with_cache.zip(cache).map(|(all, cache)| all.saturating_sub(cache)),
            unreclaimable_bytes: stat("total_rss", "anon").map(|own| own + shared),
            memory_limit_bytes: file("memory.max", "memory.limit_in_bytes")
                .filter(|&limit| limit < NO_LIMIT_FROM),
            ..Look::default()
        }
    }

    pub fn memory_kills(&self) -> Option<u64> {
        let mut files = ["memory.events", "memory.oom_control"].into_iter();
        field(&files.find_map(|name| read(&self.memory, name))?, "oom_kill")
    }

    /// With no limit, the quota is `max` or -1.
    fn cpu_limit(&self) -> Option<f64> {
        let (quota, period): (u64, u64) = match read(&self.cpu, "cpu.max") {
            Some(both) => {
                let (quota, period) = both.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => {
                (number(&self.cpu, "cpu.cfs_quota_us")?, number(&self.cpu, "cpu.cfs_period_us")?)
            }
        };
        (period > 0).then(|| quota as f64 / period as f64)
    }
}

/// A container with no cgroup namespace sees its path from the node's root. Its mount shows either
/// the node's whole hierarchy, or only its own part.
fn directory_of(controller: &str, own: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<PathBuf> {
    let on_v1 = own.iter().find(|it| it.controllers.iter().any(|name| name == controller));
    let group = on_v1.or_else(|| own.iter().find(|it| it.hierarchy == 0))?;
    let has_controller = |mount: &&MountInfo| match on_v1 {
        Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
        None => mount.fs_type == "cgroup2",
    };
    // A later mount hides an earlier one at the same place.
    mounts.iter().rev().filter(has_controller).find_map(|mount| {
        Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?))
    })
}

fn read(directory: &Option<PathBuf>, name: &str) -> Option<String> {
    std::fs::read_to_string(directory.as_ref()?.join(name)).ok()
}

fn number(directory: &Option<PathBuf>, name: &str) -> Option<u64> {
    read(directory, name)?.trim().parse().ok()
}

/// The number after a name, in a file with one name on each line.
pub fn field(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|first| *first == name).and(words.next())?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use procfs_core::process::MountInfos;

    use super::*;

    #[test]
    fn the_directory_is_the_containers_own_however_it_is_mounted() {
        let v1 = "/sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct";
        let v2 = "/sys/fs/cgroup ro - cgroup2 cgroup rw";
        for (own, root, mount, expected) in [
            ("0::/", "/", v2, Some("/sys/fs/cgroup")),
            ("0::/pod/c", "/", v2, Some("/sys/fs/cgroup/pod/c")),
            ("2:cpu,cpuacct:/pod/c\n0::/", "/pod/c", v1, Some("/sys/fs/cgroup/cpu,cpuacct")),
            ("2:cpu,cpuacct:/pod/c\n0::/", "/", v1, Some("/sys/fs/cgroup/cpu,cpuacct/pod/c")),
            ("2:cpu,cpuacct:/pod/c\n0::/", "/other", v1, None),
            ("2:cpu,cpuacct:/pod/c\n0::/", "/", v2, None),
        ] {
            let own = ProcessCGroups::from_read(own.as_bytes()).unwrap().0;
            let mounts = MountInfos::from_read(format!("9 8 0:7 {root} {mount}").as_bytes());
            let found = directory_of("cpu", &own, &mounts.unwrap().0);
            assert_eq!(found, expected.map(PathBuf::from), "{own:?} {root}");
        }
    }

    fn look_at(files: &[(&str, &str)]) -> Look {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let all = Some(folder.path().to_owned());
        Cgroup { cpu: all.clone(), cpuacct: all.clone(), memory: all }.look()
    }

    #[test]
    fn both_versions_give_the_same_look_and_what_is_missing_is_absent() {
        let v2 = look_at(&[
            (
                "cpu.stat",
                "usage_usec 3000000\nnr_periods 9\nnr_throttled 4\nthrottled_usec 500000\n",
            ),
            ("cpu.max", "20000 100000\n"),
            ("memory.current", "900\n"),
            ("memory.stat", "anon 300\nshmem 50\nactive_file 200\ninactive_file 350\n"),
            ("memory.max", "1000\n"),
            ("memory.events", "oom 3\noom_kill 1\n"),
        ]);
        let v1 = look_at(&[
            ("cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_time 500000000\n"),
            ("cpuacct.usage", "3000000000\n"),
            ("cpu.cfs_quota_us", "20000\n"),
            ("cpu.cfs_period_us", "100000\n"),
            ("memory.usage_in_bytes", "900\n"),
            (
                "memory.stat",
                "inactive_file 1\ntotal_rss 300\ntotal_shmem 50\ntotal_inactive_file 350",
            ),
            ("memory.limit_in_bytes", "1000\n"),
            ("memory.oom_control", "oom_kill_disable 0\noom_kill 1\n"),
        ]);
        assert_eq!(v1, v2);
        assert_eq!((v2.cpu_seconds, v2.cpu_limit_cores), (Some(3.0), Some(0.2)));
        assert_eq!((v2.memory_bytes, v2.unreclaimable_bytes), (Some(550), Some(350)));
        assert_eq!((v2.memory_limit_bytes, v2.memory_kills), (Some(1000), Some(1)));

        let unlimited_v2 = [("cpu.max", "max 100000\n"), ("memory.max", "max\n")];
        let unlimited_v1 =
            [("cpu.cfs_quota_us", "-1\n"), ("memory.limit_in_bytes", "9223372036854771712\n")];
        for files in [&unlimited_v2[..], &unlimited_v1, &[]] {
            assert_eq!(look_at(files), Look::default());
        }
    }
}
