//! The setting `save`: checks that it names a place which outlasts the pod.

use std::path::{Path, PathBuf};

use trialtap_core::spec::names::{PREFIX, SHARED_DIR};
use trialtap_core::spec::settings::SAVE;
use trialtap_core::text::clip;

use super::annotations::invalid;
use super::decision::{Code, Note};
use super::mounts::{Mounts, is_absolute_without_parents, is_one_short_path};

/// An error is a denial's cause. Unless the container is `wrapped`, in which case the launcher makes
/// the folder, the sidecar gets the mount that holds `directory`.
pub fn check_volume(
    directory: &str,
    wrapped: bool,
    mounts: &mut Mounts,
    warnings: &mut Vec<Note>,
) -> Result<(), Note> {
    let refuse = |cause: &str| invalid(SAVE.name, format!("`{}` {cause}", clip(directory, 200)));
    let path: PathBuf = Path::new(directory).components().collect();
    let is_valid = is_absolute_without_parents(&path) && is_one_short_path(directory);
    if !is_valid || path.starts_with(SHARED_DIR) {
        return Err(refuse(&format!(
            "is not valid: use an absolute path on one of the pod's volumes, such as /data/runs, \
             without `..` and outside {SHARED_DIR}"
        )));
    }
    if directory.contains("$(") && !wrapped {
        return Err(refuse(&format!(
            "has a variable, which only the launcher can expand: remove {PREFIX}wrap"
        )));
    }
    let Some(mount) = mounts.own_mount_holding(&path) else {
        let container = clip(&mounts.container.name, 63);
        return Err(refuse(&format!(
            "is on no volume of the container `{container}`, so it would go with the pod: mount \
             one there, such as a PersistentVolumeClaim"
        )));
    };
    let name = clip(&mount.name, 63);
    let volume = mounts.pod.volume(&mount.name);
    if mount.read_only == Some(true) || volume.is_some_and(|volume| volume.is_read_only()) {
        return Err(refuse(&format!(
            "is on the volume `{name}`, which is read-only: use a volume that can be written, such \
             as a PersistentVolumeClaim without `readOnly`"
        )));
    }
    if mounts.is_covered(&path, mount) {
        return Err(refuse(
            "is under the empty volume for the metrics, which goes with the pod: use a directory \
             outside the source's",
        ));
    }
    if volume.is_some_and(|volume| volume.goes_with_pod()) {
        warnings.push(Code::SaveNotLasting.with(format!(
            "{PREFIX}save is on the volume `{}`, which is deleted with the pod",
            clip(&name, 40)
        )));
    }
    if wrapped {
        return Ok(());
    }
    mounts.share_own_mount(mount, false).map_err(|cause| refuse(&format!("is in {cause}")))
}
