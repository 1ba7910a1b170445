//! Warning Events: from admission, and from watching the injected pods.

mod recorder;

pub use recorder::Recorder;
