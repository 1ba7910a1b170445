//! A name and its value, as a layout finds them in text.

use std::ops::Range;

use crate::number::NoValue;

/// Where a name and its value are. The ranges are offsets into the text that was searched.
#[derive(Debug, Clone)]
pub struct NameValuePair {
    pub name: Range<usize>,
    pub value: Result<Range<usize>, NoValue>,
    /// All that was matched. If there is no value, it may end where one was expected.
    pub span: Range<usize>,
}
