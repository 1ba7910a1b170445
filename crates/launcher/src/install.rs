//! Puts the launcher where the training container can run it. Neither image then needs a shell.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use trialtap_rundir::RunDir;

/// Copies this program to `directory/launch`, and makes the run directory beside it.
pub fn install(directory: &Path) -> io::Result<()> {
    let installed = copy_self(directory).and_then(|()| RunDir::at(directory.join("run")).create());
    installed.map_err(|error| {
        let message = format!("can't install into {}: {error}", directory.display());
        io::Error::new(error.kind(), message)
    })
}

fn copy_self(directory: &Path) -> io::Result<()> {
    let launcher = directory.join("launch");
    // The postStart hook runs again when the sidecar restarts. The launcher is in use by then, and
    // the disk may be full.
    if launcher.is_file() {
        return Ok(());
    }
    // The rename keeps a half-written copy from ever being run.
    let draft = directory.join("launch.draft");
    fs::copy("/proc/self/exe", &draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, launcher)
}
