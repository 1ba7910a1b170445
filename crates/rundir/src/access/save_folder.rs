//! Lets the collector save wherever training can write: the launcher makes the saved copy's folder,
//! and passes it on open.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::pattern::expand_variables;
use super::socket::PacketSocket;
use crate::{Attempt, Entry, RunDir};

/// A write to a bucket or a busy share can take several seconds.
const WAIT: Duration = Duration::from_secs(60);
const CLOSING_WAIT: Duration = Duration::from_secs(1);

/// The launcher's answer to the name of the pod.
#[derive(Serialize, Deserialize)]
enum SaveAnswer {
    Folder { path: PathBuf, number: u32 },
    Failed { errno: Option<i32>, cause: String },
}

/// The folder that was made, and its mode before it was opened to the collector.
struct SaveFolder {
    copy: Attempt,
    directory: File,
    mode: Permissions,
}

/// The launcher's hold on the thread that answers the collector. Every call on the volume is made
/// on another thread than the launcher's, since it may hang.
pub struct SaveServer(Arc<OnceLock<SaveFolder>>);

impl SaveServer {
    pub fn listen(directory: String, attempt: &Attempt) -> io::Result<Self> {
        let listener = PacketSocket::listen(attempt, Entry::SaveSocket)?;
        let folder = Arc::new(OnceLock::new());
        let server = Self(folder.clone());
        std::thread::Builder::new().spawn(move || {
            while let Ok(collector) = PacketSocket::accept(&listener) {
                let _ = answer(collector, &directory, &folder);
            }
        })?;
        Ok(server)
    }

    /// Gives the folder its own mode back, once the collector is done with it.
    pub fn close(self) {
        let restore = move || self.0.get().map(|it| it.directory.set_permissions(it.mode.clone()));
        let (thread, start) = (std::thread::Builder::new().spawn(restore), Instant::now());
        while thread.as_ref().is_ok_and(|it| !it.is_finished()) && start.elapsed() < CLOSING_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Asks the launcher of `attempt` for the folder of its copy.
pub fn request_save_folder(attempt: &Attempt, pod: &str) -> io::Result<Attempt> {
    let unreachable = |error| io::Error::other(format!("the launcher doesn't answer ({error})"));
    let mut launcher = PacketSocket::connect(attempt, Entry::SaveSocket).map_err(unreachable)?;
    launcher.send(pod.as_bytes(), None).map_err(unreachable)?;
    let (answer, directory) = launcher.receive(WAIT).map_err(unreachable)?;
    match serde_json::from_slice(answer)? {
        SaveAnswer::Folder { path, number } => {
            let withheld = || io::Error::other("the node does not let containers share a folder");
            Ok(Attempt::in_open_folder(number, path, directory.ok_or_else(withheld)?))
        }
        SaveAnswer::Failed { errno, cause } => {
            Err(errno.map_or_else(|| io::Error::other(cause), io::Error::from_raw_os_error))
        }
    }
}

/// A restarted collector gets the same folder again.
fn answer(
    mut collector: PacketSocket,
    directory: &str,
    folder: &OnceLock<SaveFolder>,
) -> io::Result<()> {
    let pod = String::from_utf8_lossy(collector.receive(WAIT)?.0).into_owned();
    let made =
        folder.get().map_or_else(|| make(directory, &pod).map(|it| folder.get_or_init(|| it)), Ok);
    let made = match made {
        Ok(made) => made,
        Err(error) => {
            let (errno, cause) = (error.raw_os_error(), error.to_string());
            return collector
                .send(&serde_json::to_vec(&SaveAnswer::Failed { errno, cause })?, None);
        }
    };
    // Only a mode lets another user write. Some volumes have fixed modes, and refuse this.
    if collector.peer_uid()? != nix::unistd::geteuid().as_raw() {
        let _ = made.directory.set_permissions(Permissions::from_mode(made.mode.mode() | 0o777));
    }
    let (path, number) = (made.copy.directory().to_owned(), made.copy.number);
    collector
        .send(&serde_json::to_vec(&SaveAnswer::Folder { path, number })?, Some(&made.directory))
}

fn make(directory: &str, pod: &str) -> io::Result<SaveFolder> {
    let directory = expand_variables(directory).map_err(io::Error::other)?;
    let copy = RunDir::at(Path::new(&directory).join(pod)).add_saved_attempt()?;
    let directory = File::open(copy.directory())?;
    Ok(SaveFolder { mode: directory.metadata()?.permissions(), copy, directory })
}
