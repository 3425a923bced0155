//! What the node's disks, links and power meters count.

mod devices;
pub mod disks;
mod meters;
mod network;
mod rapl;
#[cfg(test)]
mod tests;

pub use self::devices::Devices;
pub use self::disks::Disks;
pub use self::meters::Meters;
pub use self::network::{Ethernet, InfiniBand};
pub use self::rapl::Rapl;
