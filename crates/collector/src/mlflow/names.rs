//! The names under which MLflow stores metrics and parameters.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// MLflow's limit on the name of a metric, a parameter or a tag.
pub const MAX_NAME_CHARACTERS: usize = 250;
/// A mapped name leaves room for its checksum, and for the prefix of a tag about it.
const MAX_READABLE_CHARACTERS: usize = 200;
const CHECKSUM_MARK: &str = "--";
const CHECKSUM_DIGITS: usize = 6;

/// The name itself if MLflow takes it. Any other gets `_` for each refused character, and a
/// checksum of the whole, as in `acc_1--beabb3`. So `acc@1` and `acc#1` stay two metrics, and a
/// name is the same in every run, whichever others the run has.
pub fn stored_name(name: &str) -> Cow<'_, str> {
    // A name that only looks mapped is mapped too, or it could equal one that was.
    if is_accepted(name) && !has_checksum(name) {
        return Cow::Borrowed(name);
    }
    let characters = name.chars().take(MAX_READABLE_CHARACTERS);
    let readable: String = characters.map(|c| if is_allowed(c) { c } else { '_' }).collect();
    let checksum = crc32c::crc32c(name.as_bytes()) >> (32 - 4 * CHECKSUM_DIGITS);
    let stem = readable.trim_end_matches('_');
    let mapped = format!("{stem}{CHECKSUM_MARK}{checksum:0CHECKSUM_DIGITS$x}");
    Cow::Owned(if is_plain_path(&mapped) { mapped } else { mapped.replace(['/', '.'], "_") })
}

fn is_accepted(name: &str) -> bool {
    name.chars().count() <= MAX_NAME_CHARACTERS
        && name.chars().all(is_allowed)
        && is_plain_path(name)
}

fn is_allowed(c: char) -> bool {
    // `char::is_alphanumeric` also takes the vowel signs of some scripts, which MLflow does not.
    static LETTER_OR_DIGIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{L}\p{N}]").expect("the pattern is valid"));
    if c.is_ascii() {
        return c.is_ascii_alphanumeric() || "_-./: ".contains(c);
    }
    LETTER_OR_DIGIT.is_match(c.encode_utf8(&mut [0; 4]))
}

/// MLflow may use a name as a path, and refuses one that is not the only way to write that path.
fn is_plain_path(name: &str) -> bool {
    !name.starts_with("..") && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

fn has_checksum(name: &str) -> bool {
    name.rsplit_once(CHECKSUM_MARK).is_some_and(|(_, digits)| {
        digits.len() == CHECKSUM_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_that_mlflow_takes_is_kept() {
        for name in ["loss", "train/loss", "val loss", "a.b:c-d", "Größe", "损失", "loss-100000"]
        {
            assert_eq!(stored_name(name), name);
        }
    }

    #[test]
    fn a_mapped_name_never_changes_since_stored_runs_have_it() {
        let names = ["acc@1", "mAP50(B)", "valid_1's auc", "../x", "a//b"].map(stored_name);
        assert_eq!(
            names,
            [
                "acc_1--beabb3",
                "mAP50_B--465961",
                "valid_1_s auc--ca072d",
                "___x--c654f8",
                "a__b--5c4b01"
            ]
        );
    }

    proptest! {
        #[test]
        fn every_name_is_accepted_and_none_equals_another(
            name in "[a@#/._ ()ि-]{0,6}|[a/.]{195,260}",
            other in "[a@#/._ ()ि-]{0,6}",
        ) {
            let stored = stored_name(&name);
            prop_assert!(is_accepted(&stored), "{stored}");
            prop_assert_eq!(name == other, stored == stored_name(&other));
            prop_assert_eq!(stored == name, stored_name(&stored) == stored);
        }
    }
}
