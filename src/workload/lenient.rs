//! Reads objects that may not fit their types. Katib's CRDs have no schema, so the API server
//! stores whatever it is given.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

/// Each mistyped field costs another pass over the object, so their number is bounded.
const MAX_MISTYPED_FIELDS: usize = 64;

/// Reads an object, and takes each field or list item of the wrong type as absent.
///
/// Gives the default for a value that is no object, or that has too many such fields.
pub fn read_leniently<T: DeserializeOwned + Default>(object: &Value) -> T {
    let mut object = Cow::Borrowed(object);
    for _ in 0..=MAX_MISTYPED_FIELDS {
        let error = match serde_path_to_error::deserialize(&*object) {
            Ok(typed) => return typed,
            Err(error) => error,
        };
        if remove(object.to_mut(), error.path()).is_none() {
            break;
        }
    }
    T::default()
}

/// Takes the member or item at `path` out of its parent. `None` if there is no such thing.
fn remove(root: &mut Value, path: &Path) -> Option<Value> {
    let mut segments = path.iter();
    let last = segments.next_back()?;
    let mut parent = root;
    for segment in segments {
        parent = match segment {
            Segment::Map { key } => parent.get_mut(key)?,
            Segment::Seq { index } => parent.get_mut(index)?,
            Segment::Enum { .. } | Segment::Unknown => return None,
        };
    }
    match (parent, last) {
        (Value::Object(members), Segment::Map { key }) => members.shift_remove(key),
        (Value::Array(items), Segment::Seq { index }) if *index < items.len() => {
            Some(items.remove(*index))
        }
        _ => None,
    }
}

/// For `deserialize_with`: a field that is read leniently even where its object is not, because
/// no pod should be refused over it.
pub(super) fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(read_leniently(&Value::deserialize(deserializer)?))
}

/// For `deserialize_with`: reads `null` as the default, since Go writes an empty list, map or
/// pointer that way.
pub(super) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
