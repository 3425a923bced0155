//! What the programs send to the collector through ring buffers.

use bytemuck::{Pod, Zeroable};

use super::Owner;

/// Why the collector is woken before its time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Bell {
    /// By the monotonic clock.
    pub time_ns: u64,
    /// One of [`bell`].
    pub reason: u32,
    pub tgid: u32,
    pub owner: Owner,
    pub padding: u32,
}

pub mod bell {
    /// Threads of `tgid` changed cgroup, and may be running on other CPUs. Where jobs come and go,
    /// `owner` is their new one.
    pub const MOVED: u32 = 0;
    /// Slots are going fast: those of exited threads should be freed.
    pub const SLOTS: u32 = 1;
    pub const HOTPLUG: u32 = 2;
    /// There is [`News`](super::News).
    pub const NEWS: u32 = 3;
    /// A cgroup was made while no owner was free.
    pub const NO_OWNER: u32 = 4;
}

/// A cgroup that has an owner was made, and its path follows; or it was removed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct News {
    /// By the monotonic clock.
    pub time_ns: u64,
    pub key: u64,
    pub owner: Owner,
    /// The user who made it.
    pub maker: u32,
}

/// A path is cut to this, with its last zero.
pub const NEWS_PATH: usize = 440;
/// Room in the ring for both items of an owner's news, each with the ring's own eight bytes. The
/// collector reads those before it frees the owner, so no news is ever lost.
pub const NEWS_PER_OWNER: usize = 2 * (8 + size_of::<News>()) + NEWS_PATH;
