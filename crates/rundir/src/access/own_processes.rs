//! What /proc tells of the processes that this one has started.
//!
//! A logger may have its file open for only a millisecond. So this follows the lists of children,
//! which is far quicker than the launcher's search of all of /proc, and may miss a process.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

/// A file, by its device and inode.
pub type FileId = (u64, u64);

pub fn id_of(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// The files that they have open for writing.
pub fn files_being_written() -> Vec<FileId> {
    let mut files = Vec::new();
    for_each_descendant(|pid| {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        // The link's own mode tells how the descriptor was opened.
        let writable = links.filter(|it| it.metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
        files.extend(writable.filter_map(|link| Some(id_of(&fs::metadata(link.path()).ok()?))));
    });
    files
}

pub fn include(pid: u32) -> bool {
    let mut is_found = false;
    for_each_descendant(|own| is_found |= own == pid);
    is_found
}

/// True if they are ranks of a distributed job, and rank 0 is elsewhere.
pub fn are_workers() -> bool {
    let mut ranks = Vec::new();
    for_each_descendant(|pid| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        ranks.extend(variables.split(|&byte| byte == 0).filter_map(rank_in));
    });
    ranks.extend(std::env::var("RANK").ok().and_then(|rank| rank.parse::<u32>().ok()));
    !ranks.is_empty() && !ranks.contains(&0)
}

fn rank_in(variable: &[u8]) -> Option<u32> {
    let (name, value) = str::from_utf8(variable).ok()?.split_once('=')?;
    ["RANK", "NODE_RANK", "PET_NODE_RANK"].contains(&name).then(|| value.parse().ok())?
}

fn for_each_descendant(mut visit: impl FnMut(u32)) {
    let mut parents = vec![std::process::id()];
    while let Some(parent) = parents.pop() {
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
        for pid in children.unwrap_or_default().split(' ').filter_map(|pid| pid.parse().ok()) {
            visit(pid);
            parents.push(pid);
        }
    }
}
