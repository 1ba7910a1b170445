//! A report as text for people. A [`Page`] knows the width and colours of the stream it goes to.

mod causes;
mod page;
mod report;

pub use causes::causes;
pub use page::{Page, count};
pub use report::{headline, report};
