//! The entry points, one file each.

mod cgroups;
mod flush;
mod forget;
mod fork;
mod hotplug;
mod moved;
mod request;
mod stock;
mod switch;
