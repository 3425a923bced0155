//! What the programs send to the collector through ring buffers.

use bytemuck::{Pod, Zeroable};

use super::Owner;

/// Wakes the collector before the end of an interval.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wakeup {
    /// By the monotonic clock.
    pub time_ns: u64,
    /// One of [`wakeup`].
    pub reason: u32,
    pub tgid: u32,
    pub owner: Owner,
    pub padding: u32,
}

pub mod wakeup {
    /// Threads of `tgid` changed cgroup, and may be running on other CPUs. Under `--jobs`, `owner`
    /// is their new owner.
    pub const MOVED: u32 = 0;
    /// Slots are being taken quickly, so those of exited threads should be freed.
    pub const SLOTS: u32 = 1;
    pub const HOTPLUG: u32 = 2;
    /// A [`CgroupEvent`](super::CgroupEvent) is waiting.
    pub const CGROUP_EVENT: u32 = 3;
    /// A cgroup was made while no owner was free.
    pub const NO_OWNER: u32 = 4;
}

/// A cgroup that has an owner was made or removed. If it was made, its path follows in the ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupEvent {
    /// By the monotonic clock.
    pub time_ns: u64,
    pub key: u64,
    pub owner: Owner,
    /// The user who made the cgroup.
    pub creator: u32,
}

/// A path is truncated to this size, which includes its terminating zero.
pub const CGROUP_PATH_BYTES: usize = 440;
/// The space in the ring for both events of one owner, each with the ring's header of eight bytes.
/// The collector reads both before it frees the owner, so no event is ever lost.
pub const EVENT_BYTES_PER_OWNER: usize = 2 * (8 + size_of::<CgroupEvent>()) + CGROUP_PATH_BYTES;
