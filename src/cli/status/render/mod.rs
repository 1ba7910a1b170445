//! A report as text for people. A [`Page`] knows the width and colours of the stream it goes to.

mod causes;
mod page;
mod progress;
mod ranking;
mod report;
mod what_ran;

pub use causes::causes;
pub use page::{Page, count};
pub use progress::{brief_progress, progress};
pub use ranking::{comparison, run_counts};
pub use report::{headline, report};
