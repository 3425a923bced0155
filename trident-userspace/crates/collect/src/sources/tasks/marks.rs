//! The high-water marks of the address spaces that have ended, by an exit or an exec.

use trident_core::model::JobId;

/// One address space as it ended. That which a `vfork` only borrows is not reported.
///
/// Of those that one thread ends, a later one is reported only if it is larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryMark {
    pub job: JobId,
    pub pid: u32,
    /// It came from a fork and not from an exec, so it began with its parent's pages, shared, and
    /// with a mark of that size. A command's first is such a copy of the collector.
    pub is_forked: bool,
    /// The most that it ever had resident, of any kind, also before the run: `VmHWM`.
    pub high_water_bytes: u64,
    /// What it had resident at its end: `RssFile`, and `RssAnon` with `RssShmem`.
    pub file_bytes: u64,
    pub held_bytes: u64,
    /// `RssShmem` alone.
    pub shared_bytes: u64,
}

impl MemoryMark {
    pub(super) fn new(job: JobId, is_forked: bool, mark: trident_ebpf::MemoryMark) -> Self {
        let bytes = |pages: u64| pages * rustix::param::page_size() as u64;
        Self {
            job,
            pid: mark.pid,
            is_forked,
            high_water_bytes: bytes(mark.high_water.into()),
            file_bytes: bytes(mark.file.into()),
            held_bytes: bytes(mark.held.into()),
            shared_bytes: bytes(mark.shared),
        }
    }
}
