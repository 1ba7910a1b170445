//! What is remembered of one name's values in one version of a file.

use crc32c::crc32c_append;
use serde::{Deserialize, Serialize, Serializer};

use crate::observations::observation::Step;

/// So many of each name's first values are always remembered, even across a restart.
const SAVED_VALUES: usize = 32;

/// The values of one name, as checksums.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ValueChecksums {
    /// How many values the name has had.
    pub count: usize,
    /// The checksum of each of the first values.
    #[serde(serialize_with = "only_saved_values")]
    pub remembered: Vec<u32>,
    /// Covers the values beyond the remembered ones too.
    pub checksum_of_all: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_step: Option<Step>,
}

impl ValueChecksums {
    /// `has_room` tells whether the file as a whole is within its limit of remembered values.
    pub fn add(&mut self, checksum: u32, has_room: bool) {
        let has_no_gap = self.remembered.len() == self.count;
        if has_no_gap && (has_room || self.count < SAVED_VALUES) {
            self.remembered.push(checksum);
        }
        self.count += 1;
        self.checksum_of_all = crc32c_append(self.checksum_of_all, &checksum.to_le_bytes());
    }
}

fn only_saved_values<S: Serializer>(checksums: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(checksums.iter().take(SAVED_VALUES))
}
