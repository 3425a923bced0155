//! What the node's disks, links and power meters count.

mod devices;
pub mod disks;
mod meters;
mod network;
mod rapl;
#[cfg(test)]
mod tests;

pub use self::{
    devices::Devices,
    disks::Disks,
    meters::Meters,
    network::{Ethernet, InfiniBand},
    rapl::Rapl,
};
