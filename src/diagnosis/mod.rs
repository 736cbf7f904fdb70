//! Answers for people: why a pod waits, how the queues stand, and what is set up wrongly. No I/O.
//!
//! The field names and values of what is serialised here are public interface.

mod by_queue;
pub mod doctor;
pub mod estimate;
pub mod explain;
mod fix;
mod quota;
pub mod status;
mod view;
pub mod waiting;
mod words;

pub use fix::Fix;
pub use view::{DataSource, Leader, ReadFailure, Unseen, View};
pub use words::{age, nearest, span};
