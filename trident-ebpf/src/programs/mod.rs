//! The entry points, one file each.

mod flush;
mod fork;
mod hotplug;
mod moved;
mod request;
mod stock;
mod switch;
