//! The entry points, one file each.

mod blocked;
mod census;
mod cgroups;
mod flush;
mod forget;
mod fork;
mod hotplug;
mod interrupt;
mod memory;
mod moved;
mod probes;
mod request;
mod sample;
mod sleepers;
mod stock;
mod switch;
