//! Warning Events: from admission, and from watching the injected pods.

mod pods;
mod recorder;

pub use pods::watch;
pub use recorder::{COMPONENT, Recorder};
