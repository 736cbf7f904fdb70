//! Entry points for `benches/` and `fuzz/`. Not public API: any of it may change or go.

mod fleet;
mod parsers;

pub use fleet::Fleet;
pub use parsers::parse;
