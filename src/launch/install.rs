//! Puts the launcher where the training container can run it, so that neither image needs a shell.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::rundir::RunDir;

pub fn install(directory: &Path) -> io::Result<()> {
    copy_self(directory).and_then(|()| RunDir::at(directory.join("run")).create()).map_err(
        |error| {
            io::Error::new(
                error.kind(),
                format!("can't install into {}: {error}", directory.display()),
            )
        },
    )
}

fn copy_self(directory: &Path) -> io::Result<()> {
    let (draft, launcher) = (directory.join("launch.draft"), directory.join("launch"));
    // The hook runs again when the sidecar restarts. The launcher is in use by then, and the disk may be full.
    if launcher.is_file() {
        return Ok(());
    }
    fs::copy("/proc/self/exe", &draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, launcher)
}
