//! A folder whose files are reached by its path, or through a descriptor once it is pinned.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

const FILE_MODE: u32 = 0o644;

#[derive(Debug, Clone)]
pub struct Folder {
    path: PathBuf,
    pinned: Option<Arc<File>>,
}

impl Folder {
    pub fn at(path: PathBuf) -> Self {
        Self { path, pinned: None }
    }

    pub fn opened(path: PathBuf, directory: File) -> Self {
        Self { path, pinned: Some(Arc::new(directory)) }
    }

    /// Opens the folder, and from then on reaches files through that descriptor. So if the folder
    /// is deleted and another run makes one at its path, the two runs share no file.
    pub fn pin(&mut self) -> io::Result<()> {
        self.pinned = Some(Arc::new(File::open(&self.path)?));
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has(&self, name: &str) -> bool {
        fstatat(self.base(), &self.relative(name), AtFlags::empty()).is_ok()
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        self.open_with(name, OFlag::O_RDONLY)
    }

    /// Opens a file for writing, and empties it.
    pub fn create(&self, name: &str) -> io::Result<File> {
        self.open_for_writing(name, OFlag::O_TRUNC)
    }

    /// Opens a file for writing, and keeps what it holds.
    pub fn reopen(&self, name: &str) -> io::Result<File> {
        self.open_for_writing(name, OFlag::empty())
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(self.base(), &self.relative(from), self.base(), &self.relative(to))?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(unlinkat(self.base(), &self.relative(name), UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = String> + use<>> {
        let listing = Dir::from_fd(self.open(".")?.into())?.into_iter().map_while(Result::ok);
        Ok(listing.map(|entry| entry.file_name().to_string_lossy().into_owned()))
    }

    fn open_for_writing(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let file =
            self.open_with(name, flags | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_NOFOLLOW)?;
        // Some volumes, such as a bucket or an SMB share, have fixed modes and refuse this.
        let _ = file.set_permissions(Permissions::from_mode(FILE_MODE));
        Ok(file)
    }

    fn open_with(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let mode = Mode::from_bits_truncate(FILE_MODE);
        Ok(openat(self.base(), &self.relative(name), flags | OFlag::O_CLOEXEC, mode)?.into())
    }

    fn base(&self) -> BorrowedFd<'_> {
        self.pinned.as_ref().map_or(AT_FDCWD, AsFd::as_fd)
    }

    /// The path of a file, seen from `base`.
    fn relative(&self, name: &str) -> PathBuf {
        if self.pinned.is_some() { name.into() } else { self.path.join(name) }
    }
}
