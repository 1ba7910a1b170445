//! The path of a source, which may hold `*`, `**` and `$(NAME)`, and the files that it matches.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const MAX_ENTRIES: u32 = 200_000;

pub struct SourcePattern {
    /// Absolute, and with its variables replaced.
    path: PathBuf,
    /// False if a `*` in the path is only a character.
    has_wildcards: bool,
    /// It stands for directories of TensorBoard's event files, and not for text files.
    pub(super) holds_events: bool,
}

/// What one look at the disk has found.
#[derive(Default)]
pub(super) struct Walk {
    /// Each path that matches, with the directory of an event file below the source's. A path with
    /// no wildcard in its last part is listed even if nothing is there.
    pub files: Vec<(PathBuf, String)>,
    /// The directories in which a `*` was tried.
    pub searched: Vec<PathBuf>,
    pub entries: u32,
    pub problem: Option<String>,
}

impl SourcePattern {
    /// A source as a user writes it. It is relative to the working directory.
    pub fn new(text: &str, holds_events: bool) -> Result<Self, String> {
        let path = expand_variables(text)?;
        Ok(Self { has_wildcards: path.contains('*'), ..Self::exact(path.as_ref(), holds_events) })
    }

    /// A path that means only itself.
    pub fn exact(path: &Path, holds_events: bool) -> Self {
        let path = std::path::absolute(path).as_deref().unwrap_or(path).components().collect();
        Self { path, has_wildcards: false, holds_events }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// True if it can match only one file, so that runs which share it can't each have their own.
    pub(super) fn is_one_file(&self) -> bool {
        !self.has_wildcards && !self.holds_events
    }

    /// Links to directories are not followed by `**` or among event files, since they may form a
    /// loop.
    pub(super) fn walk(&self) -> Walk {
        let mut walk = Walk::default();
        let mut paths = vec![PathBuf::new()];
        for part in self.path.iter() {
            match part.to_str().filter(|part| self.has_wildcards && part.contains('*')) {
                None => paths.iter_mut().for_each(|path| path.push(part)),
                Some("**") => paths = walk.descend(paths, |_| {}),
                Some(wanted) => {
                    walk.searched.extend_from_slice(&paths);
                    let entries = paths.iter().flat_map(|path| walk.list(path));
                    let is_wanted =
                        |it: &DirEntry| matches_name(wanted, &it.file_name().to_string_lossy());
                    paths = entries.filter(is_wanted).map(|entry| entry.path()).collect();
                }
            }
        }
        for root in paths {
            if !self.holds_events || root.is_file() {
                walk.files.push((root, String::new()));
                continue;
            }
            let mut files = Vec::new();
            walk.descend(vec![root.clone()], |path| files.push(path));
            for file in files.into_iter().filter(|file| is_event_file(file)) {
                let run = file.parent().and_then(|parent| parent.strip_prefix(&root).ok());
                let run = run.unwrap_or(Path::new("")).to_string_lossy().into_owned();
                walk.files.push((file, run));
            }
        }
        if walk.entries > MAX_ENTRIES {
            let path = self.path.display();
            walk.problem = Some(format!("{path} has over {MAX_ENTRIES} entries: name less of it"));
        }
        walk
    }
}

impl Walk {
    /// A path that doesn't exist may yet appear, so that is no problem.
    pub fn note(&mut self, path: &Path, error: &io::Error) {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            self.problem
                .get_or_insert_with(|| format!("{} can't be read: {error}", path.display()));
        }
    }

    /// The directories and all those below them. Every other entry goes to `other`.
    fn descend(&mut self, mut found: Vec<PathBuf>, mut other: impl FnMut(PathBuf)) -> Vec<PathBuf> {
        let mut next = 0;
        while let Some(directory) = found.get(next) {
            for entry in self.list(directory) {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => found.push(entry.path()),
                    _ => other(entry.path()),
                }
            }
            next += 1;
        }
        found
    }

    fn list(&mut self, directory: &Path) -> Vec<DirEntry> {
        let listing = fs::read_dir(directory).map_err(|error| {
            // Nobody but root may read this one, at the top of a volume.
            if !directory.ends_with("lost+found") {
                self.note(directory, &error);
            }
        });
        let room = (MAX_ENTRIES + 1 - self.entries) as usize;
        let entries: Vec<_> =
            listing.into_iter().flatten().map_while(Result::ok).take(room).collect();
        self.entries += entries.len() as u32;
        entries
    }
}

/// Replaces each `$(NAME)` with that variable of this process.
pub fn expand_variables(text: &str) -> Result<String, String> {
    expand_with(text, |name| std::env::var(name).ok())
}

pub fn expand_with(
    text: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("$(")
        && let Some((name, after)) = after.split_once(')')
    {
        let value = variable(name).ok_or_else(|| {
            format!("{text} needs the variable {name}, which the command doesn't have: set it")
        })?;
        expanded += before;
        expanded += &value;
        rest = after;
    }
    Ok(expanded + rest)
}

/// As in a shell, `*` stands for any text, but not for the dot of a hidden file.
fn matches_name(wanted: &str, name: &str) -> bool {
    let mut pieces = wanted.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let rest = pieces.fold(middle, |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some() && (first.starts_with('.') || !name.starts_with('.'))
}

/// Goes by the name, as TensorBoard does. Hidden files are left out, since tools such as rsync make
/// their copies under such names.
pub fn is_event_file(path: &Path) -> bool {
    path.file_name()
        .map(|name| name.to_string_lossy())
        .is_some_and(|name| name.contains("tfevents") && !name.starts_with('.'))
}

/// True if the name of this event file, `events.out.tfevents.TIME.HOST…`, has another host's name.
pub(super) fn is_of_other_host(path: &Path, own_host: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let after_time = name.split_once("tfevents.").and_then(|(_, rest)| rest.split_once('.'));
    // tensorboardX puts the user's suffix right after the host. `sweep-1` is not `sweep-10`, though.
    let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '-');
    after_time.is_some_and(|(_, host)| host.strip_prefix(own_host).is_none_or(goes_on))
}

/// The process id in the name of an event file, where TensorFlow and PyTorch put it after the host.
pub(super) fn writer_of(path: &Path, own_host: &str) -> Option<u32> {
    let (_, rest) = path.file_name()?.to_str()?.split_once(&format!(".{own_host}."))?;
    rest.split('.').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_but_a_leading_dot() {
        for name in ["version_0.csv", "version_.csv", "version_1.csv.csv"] {
            assert!(matches_name("version_*.csv", name) && matches_name("*_*.*", name), "{name}");
        }
        for (wanted, name) in
            [("a*a", "a"), ("*.csv", ".m.csv"), ("*b*a*", "ab"), ("*.csv", "m.csv~")]
        {
            assert!(!matches_name(wanted, name), "{wanted} {name}");
        }
    }

    #[test]
    fn a_host_is_told_from_one_that_begins_alike() {
        let is_other =
            |end| is_of_other_host(format!("events.out.tfevents.17{end}").as_ref(), "job-1");
        assert!(!["", ".job-1", ".job-1.7.0.v2", ".job-1_suffix"].into_iter().any(is_other));
        assert!([".job-10", ".job-1-x7z.7.0", ".job-2.7.0", ".job"].into_iter().all(is_other));
    }
}
