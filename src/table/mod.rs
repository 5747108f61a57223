//! The bounded table of counters that a proxy's workers share. It is the core's `Counters`.
//!
//! Shared data can never delete a name, so the names are a fixed set of *pages*. A secret hash places
//! each counter in one page, and a page changes by compare-and-set. `page.rs` decides what a full page
//! forgets, and `sweep.rs` frees what has expired.

mod counters;
mod entry;
mod group;
mod page;
mod region;
mod sweep;
mod varint;

pub use counters::Table;
pub use sweep::Sweep;

#[cfg(test)]
mod tests;
