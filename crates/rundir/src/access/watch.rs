//! Finds the files of a source that change while the command runs, and offers those that are its
//! own.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::contest::{Contest, Standing};
use super::own_processes::{self, FileId, id_of};
use super::pattern::{SourcePattern, is_of_other_host, writer_of};
use super::{EarlierFile, Message, OfferedFile, ReadPrefix, SourceStatus};

const MAX_FILES: usize = 4096;
/// A large tree is walked less often, which keeps the use of the processor small.
const PAUSE_PER_ENTRY: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Who else may write where the source is.
#[derive(Clone, Copy, PartialEq)]
pub enum Neighbours {
    Nobody,
    /// Other pods, whose event files have other host names.
    Pods,
    /// Other runs, on a machine whose command may start training under another host name, as
    /// `docker run` does. Such event files count if in the end the run has no others.
    Runs,
}

pub struct FileWatch {
    /// `Err` says why the source names no path.
    pattern: Result<SourcePattern, String>,
    neighbours: Neighbours,
    host: String,
    /// The source's files as they were before the command started, by path.
    pub earlier: HashMap<String, EarlierFile>,
    /// In the order in which they were found.
    files: IndexMap<PathBuf, ChangedFile>,
    /// Every file that is or was among `files`. Under a second name it is not read again.
    known: HashSet<FileId>,
    next_walk: Instant,
    /// The directories in which the next match may appear.
    open_directories: Vec<PathBuf>,
    problem: Option<String>,
    /// An event file of another host's that was passed over.
    stranger: Option<PathBuf>,
    has_ended: bool,
    /// A pod that is told to end keeps out of contests: it is no rival of its replacement.
    pub(super) is_retired: bool,
    /// All ranks of a job may read the file of rank 0, so only that one takes part in contests.
    pub is_worker: bool,
}

/// A file that has changed since the command started.
struct ChangedFile {
    run: String,
    /// The file, after the one that it has replaced: a restarted collector may not be done with it.
    versions: Vec<(FileId, Arc<File>)>,
    earlier: Option<EarlierFile>,
    is_stranger: bool,
    contest: Option<Contest>,
    /// The version that the collector has been offered last.
    offered: Option<FileId>,
    was_offered: bool,
}

impl FileWatch {
    /// Every file counts as new, until [`Self::note_earlier_files`].
    pub fn new(pattern: Result<SourcePattern, String>, neighbours: Neighbours) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Self {
            pattern,
            neighbours,
            host,
            earlier: HashMap::new(),
            files: IndexMap::new(),
            known: HashSet::new(),
            next_walk: Instant::now(),
            open_directories: Vec::new(),
            problem: None,
            stranger: None,
            has_ended: false,
            is_retired: false,
            is_worker: false,
        }
    }

    /// Notes what earlier runs have left: the files that were last changed before `start`. This
    /// goes by the inode's change time, so an old file that was moved into place counts as new.
    pub fn note_earlier_files(&mut self, start: Timestamp) {
        let Ok(pattern) = &self.pattern else { return };
        let note = |path: &Path| {
            let (file, metadata) = open_regular(path).ok()?;
            let changed = Timestamp::new(metadata.ctime(), metadata.ctime_nsec() as i32).ok()?;
            let content = ReadPrefix::of(&file, metadata.len()).ok().filter(|_| changed < start)?;
            let modified = (metadata.mtime(), metadata.mtime_nsec());
            Some((text_of(path), EarlierFile { inode: metadata.ino(), modified, content }))
        };
        let paths = pattern.walk().files.into_iter().map(|(path, _)| path);
        let own = paths.filter(|it| self.neighbours != Neighbours::Pods || !self.is_stranger(it));
        self.earlier = own.filter_map(|path| note(&path)).collect();
    }

    /// Looks at the disk, if that is due or `is_urgent`, and steps the contests. `being_written`
    /// gives the files that the command has open for writing.
    pub(super) fn look(&mut self, is_urgent: bool, being_written: impl FnOnce() -> Vec<FileId>) {
        if !self.has_ended && (is_urgent || Instant::now() >= self.next_walk) {
            self.walk();
        }
        let being_written = LazyCell::new(being_written);
        for file in self.files.values_mut() {
            let Some(contest) = &mut file.contest else { continue };
            // A rival may come at any time, so this is tried for as long as it could decide.
            let may_decide = is_urgent || contest.is_open() || is_undecided(contest);
            if may_decide && file.versions.iter().any(|(id, _)| being_written.contains(id)) {
                contest.note_own_writer();
            }
            contest.step(!self.is_retired);
        }
    }

    /// Looks at once, and gives the news as a batch. It is for a source that no command writes to.
    pub fn look_now(&mut self) -> Vec<Message> {
        self.walk();
        let mut batch = self.news();
        batch.push(Message::Status(self.status()));
        batch
    }

    /// Looks a last time, since the command has ended.
    pub(super) fn end(&mut self) {
        self.walk();
        self.has_ended = true;
    }

    /// The files whose opening, and the directories in which a new file, may show who writes.
    pub(super) fn places_to_observe(&self) -> (Vec<&Path>, Vec<&Path>) {
        let is_worth_it = self.neighbours != Neighbours::Nobody
            && self.pattern.as_ref().is_ok_and(|it| !it.is_one_file() && !it.holds_events);
        if !is_worth_it {
            return Default::default();
        }
        let files =
            self.files.iter().filter(|(_, it)| it.contest.as_ref().is_some_and(is_undecided));
        let directories = self.open_directories.iter().map(PathBuf::as_path);
        (files.map(|(path, _)| path.as_path()).collect(), directories.collect())
    }

    /// Has everything offered again, for a collector that has restarted.
    pub fn start_over(&mut self) {
        self.files.values_mut().for_each(|file| file.offered = None);
    }

    /// The offers and withdrawals since the last call.
    pub(super) fn news(&mut self) -> Vec<Message> {
        let is_own = self.ownership();
        let mut news = Vec::new();
        for (path, file) in &mut self.files {
            if !is_own(file) {
                news.extend(file.offered.take().map(|_| Message::Withdrawn(text_of(path))));
                continue;
            }
            let told = file.versions.iter().position(|(id, _)| Some(*id) == file.offered);
            for (id, version) in &file.versions[told.map_or(0, |at| at + 1)..] {
                (file.offered, file.was_offered) = (Some(*id), true);
                news.push(Message::File(OfferedFile {
                    path: text_of(path),
                    run: file.run.clone(),
                    earlier: file.earlier,
                    file: Some(version.clone()),
                }));
            }
        }
        news
    }

    pub(super) fn status(&self) -> SourceStatus {
        let mut contests = self.files.values().filter_map(|file| file.contest.as_ref());
        let is_final = self.has_ended && !contests.any(Contest::is_open);
        match &self.pattern {
            Ok(pattern) => SourceStatus {
                problem: self.problem.clone(),
                absence: self.own_files().next().is_none().then(|| self.absence(pattern)),
                sharing: self.sharing(pattern, is_final),
                is_final,
            },
            Err(cause) => {
                SourceStatus { problem: Some(cause.clone()), is_final, ..SourceStatus::default() }
            }
        }
    }

    fn walk(&mut self) {
        let Ok(pattern) = &self.pattern else { return };
        let is_one_file = pattern.is_one_file();
        let mut walk = pattern.walk();
        self.open_directories = std::mem::take(&mut walk.searched);
        for (path, run) in std::mem::take(&mut walk.files) {
            if self.neighbours == Neighbours::Pods && self.is_stranger(&path) {
                self.stranger = Some(path);
                continue;
            }
            match self.look_at(&path, run) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.open_directories.extend(path.parent().map(Path::to_owned));
                }
                // A pattern may well match a directory beside its files.
                Err(error) if is_one_file || !path.is_dir() => walk.note(&path, &error),
                _ => {}
            }
        }
        self.problem = walk.problem;
        self.next_walk = Instant::now() + (PAUSE_PER_ENTRY * walk.entries).min(LONGEST_PAUSE);
    }

    fn look_at(&mut self, path: &Path, run: String) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if let Some(file) = self.files.get_mut(path) {
            return file.follow(path, &metadata, &mut self.known);
        }
        let earlier = self.earlier.get(&text_of(path)).copied();
        // An earlier run's file may have been rotated to this name.
        let is_old = || self.earlier.values().any(|earlier| earlier.is_unchanged(&metadata));
        if earlier.is_some_and(|it| it.is_unchanged(&metadata))
            || self.known.contains(&id_of(&metadata))
            || is_old()
        {
            return Ok(());
        }
        if self.files.len() == MAX_FILES {
            let cause = format!("the source has over {MAX_FILES} files; name less of it");
            return Err(io::Error::other(cause));
        }
        allow_open_files(self.files.len());
        let is_stranger = self.is_stranger(path);
        let is_worker = || self.is_worker || own_processes::are_workers();
        let contest = (self.neighbours != Neighbours::Nobody && !is_worker())
            .then(|| open_regular(path))
            .transpose()?
            .map(|(file, _)| Contest::begin(file, self.standing(path, earlier.is_some())));
        let (versions, offered, was_offered) = (Vec::new(), None, false);
        let mut file =
            ChangedFile { run, versions, earlier, is_stranger, contest, offered, was_offered };
        file.follow(path, &metadata, &mut self.known)?;
        self.files.insert(path.to_owned(), file);
        Ok(())
    }

    fn standing(&self, path: &Path, was_there_before: bool) -> Standing {
        let is_named = || writer_of(path, &self.host).is_some_and(own_processes::include);
        match self.own_files().next() {
            _ if was_there_before => Standing::Latecomer,
            _ if is_named() => Standing::Writer,
            Some(_) => Standing::Busy,
            None => Standing::Witness,
        }
    }

    fn is_stranger(&self, path: &Path) -> bool {
        self.neighbours != Neighbours::Nobody
            && self.pattern.as_ref().is_ok_and(|pattern| pattern.holds_events)
            && is_of_other_host(path, &self.host)
    }

    fn own_files(&self) -> impl Iterator<Item = &ChangedFile> {
        let is_own = self.ownership();
        self.files.values().filter(move |file| is_own(file))
    }

    /// The test of whether a file is this run's, as things stand.
    fn ownership(&self) -> impl Fn(&ChangedFile) -> bool + use<> {
        let is_one_file = self.pattern.as_ref().is_ok_and(SourcePattern::is_one_file);
        let takes_strangers = self.has_ended && self.files.values().all(|file| file.is_stranger);
        move |file: &ChangedFile| match &file.contest {
            // Both runs may append to the one file that they name, and neither need be seen at it.
            Some(contest) if contest.rival.is_some() && (is_one_file || file.is_stranger) => false,
            Some(contest) if contest.own == Standing::Writer => contest.is_won(),
            contest => {
                contest.as_ref().is_none_or(Contest::is_won)
                    && (!file.is_stranger || takes_strangers)
            }
        }
    }

    /// Why the values can't be trusted to be all this run's, and only this run's.
    fn sharing(&self, pattern: &SourcePattern, is_final: bool) -> Option<String> {
        let has_rival =
            |file: &ChangedFile| file.contest.as_ref().is_some_and(|it| it.rival.is_some());
        let (contested, _) = self.files.iter().find(|(_, file)| has_rival(file))?;
        let is_own = self.ownership();
        let was_misread = self.files.values().any(|file| file.was_offered && !is_own(file));
        let is_unproven = |file: &&ChangedFile| {
            file.contest.as_ref().is_some_and(|it| it.own != Standing::Writer)
        };
        // Until the end, this run or its rival may still make a file of its own.
        let is_doubtful = self.own_files().next().is_none()
            || (self.files.len() == 1 && !pattern.holds_events)
            || self.own_files().filter(is_unproven).count() > 1;
        (was_misread || pattern.is_one_file() || (is_final && is_doubtful)).then(|| {
            format!(
                "another run reads {} too, so it is not known whose values it holds. Give each run \
                 a directory of its own, and name it in `source` with $(NAME), as in \
                 /out/$({})/{}",
                contested.display(),
                if self.neighbours == Neighbours::Pods { "HOSTNAME" } else { "SEED" },
                if pattern.holds_events { "" } else { "metrics.csv" },
            )
        })
    }

    fn absence(&self, pattern: &SourcePattern) -> String {
        let source = pattern.path().display();
        let strangers =
            self.files.iter().filter(|(_, file)| file.is_stranger).map(|(path, _)| path);
        if let Some(stranger) = self.stranger.iter().chain(strangers).next() {
            format!(
                "{source} has only event files of other hosts than {}, such as {}: check the \
                 writer's log directory",
                self.host,
                stranger.file_name().unwrap_or_default().display()
            )
        } else if !self.files.is_empty() {
            format!("{source} may hold another run's values, so it was not read")
        } else if !self.earlier.is_empty() {
            format!("{source} holds only what an earlier run wrote: does this one write elsewhere?")
        } else if pattern.holds_events {
            format!("no event file appeared in {source}: check the writer's log directory")
        } else {
            format!("{source} never appeared: check the path that the program writes to")
        }
    }
}

impl ChangedFile {
    /// Notes what has become of the file at `path`.
    fn follow(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        known: &mut HashSet<FileId>,
    ) -> io::Result<()> {
        // A program that is run again with the same seed writes the same text again.
        self.earlier.take_if(|earlier| metadata.len() < earlier.content.length);
        // A successor counts only once it has content, since the writer may go on with the rotated
        // file until it is told to reopen.
        let is_current = |(id, _): &(FileId, _)| *id == id_of(metadata) || metadata.len() == 0;
        if self.versions.last().is_some_and(is_current) {
            return Ok(());
        }
        let (file, metadata) = open_regular(path)?;
        if let Some(contest) = self.contest.as_mut().filter(|_| !self.versions.is_empty()) {
            contest.move_to(open_regular(path)?.0);
        }
        if self.versions.len() == 2 {
            let (id, oldest) = self.versions.remove(0);
            // The inode of a deleted file is soon given to another.
            if oldest.metadata().is_ok_and(|oldest| oldest.nlink() == 0) {
                known.remove(&id);
            }
        }
        known.insert(id_of(&metadata));
        self.versions.push((id_of(&metadata), Arc::new(file)));
        Ok(())
    }
}

/// True if a sight of this run's own writer would win a file that a rival wants too.
fn is_undecided(contest: &Contest) -> bool {
    contest.own != Standing::Writer && contest.rival.is_some_and(|it| it != Standing::Writer)
}

/// Opens a regular file for reading. A named pipe or a device is refused, since opening or reading
/// it might never end.
fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let file_type = fs::metadata(path)?.file_type();
    if file_type.is_file() {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        file.metadata().map(|metadata| (file, metadata))
    } else if file_type.is_dir() {
        Err(io::Error::other("it is a directory; to read it as TensorBoard's, end it with `/`"))
    } else {
        Err(io::Error::other("it is not a regular file; have the program write to one"))
    }
}

/// Raises this process's limit once it holds many of a source's files. By then the command has
/// started, so it doesn't inherit that.
pub(super) fn allow_open_files(count: usize) {
    if count == 64
        && let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE)
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
