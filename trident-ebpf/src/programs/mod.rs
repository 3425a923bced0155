//! The entry points of the programs.
#![expect(clippy::needless_pass_by_value, reason = "aya's macros fix the signatures")]

mod cgroups;
mod control;
mod fork;
mod hotplug;
mod iterators;
mod memory;
mod moved;
mod probes;
mod request;
mod sample;
mod switch;
