//! The fields of a pod's volume that injection reads.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::parsing::Text;

/// An item of a pod's `volumes`.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object with a name")]
pub struct PodVolume<'a> {
    pub name: Option<Text<'a>>,
    config_map: Option<IgnoredAny>,
    secret: Option<IgnoredAny>,
    projected: Option<IgnoredAny>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<IgnoredAny>,
    image: Option<IgnoredAny>,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<VolumeAccess>,
    nfs: Option<VolumeAccess>,
    csi: Option<VolumeAccess>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct VolumeAccess {
    read_only: Option<bool>,
}

impl PodVolume<'_> {
    pub fn is_read_only(&self) -> bool {
        let by_kind = [self.config_map, self.secret, self.projected, self.downward_api, self.image];
        let by_choice = [&self.persistent_volume_claim, &self.nfs, &self.csi];
        by_kind.iter().any(Option::is_some)
            || by_choice.into_iter().flatten().any(|access| access.read_only == Some(true))
    }

    /// Whether the volume is deleted when the pod is.
    pub fn goes_with_pod(&self) -> bool {
        self.empty_dir.is_some() || self.ephemeral.is_some()
    }
}
