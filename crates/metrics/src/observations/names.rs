//! Collections of metric names, in the order in which the names came.
//!
//! Every value is looked up by its name several times, so these use a faster hash than the default.
//! The limit on names bounds what collisions can cost.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

pub type NameMap<V> = IndexMap<String, V, RandomState>;
pub type NameSet = IndexSet<String, RandomState>;
