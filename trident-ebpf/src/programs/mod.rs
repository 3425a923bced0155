//! The entry points, one file each.
#![expect(clippy::needless_pass_by_value, reason = "aya's macros fix the signatures")]

mod blocked;
mod cgroups;
mod flush;
mod fork;
mod hotplug;
mod interrupt;
mod list;
mod memory;
mod moved;
mod probes;
mod request;
mod sample;
mod setup;
mod sleepers;
mod switch;
mod uncache;
