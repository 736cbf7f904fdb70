//! Entry points for `benches/` and `fuzz/`. Not public API: any of it may change or go.

mod backlog;
mod fleet;
mod parsers;

pub use backlog::{Backlog, Mix};
pub use fleet::Fleet;
pub use parsers::parse;
