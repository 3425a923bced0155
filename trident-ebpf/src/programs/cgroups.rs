//! Runs when a cgroup is made or removed, if jobs are discovered (`--jobs`).
//!
//! A job can be over before the collector has seen its name. So each new cgroup gets an owner
//! before any task can enter it (`cgroup_mkdir` fires before `kernfs_activate`), and the collector
//! decides afterwards which job gets its counts.

use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_ringbuf_output};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use trident_ebpf::{CGROUP_PATH_BYTES, CgroupEvent, MAX_HIERARCHIES, Owner, cgroup_key, wakeup};

use crate::constants::{constant, unrolled};
use crate::kernel::{self, Cgroup};
use crate::maps::{self, CGROUP_EVENTS, FREE_OWNERS, TARGETS};

const HEAD_WORDS: usize = size_of::<CgroupEvent>() / 8;

/// Both tracepoints fire under `trace_cgroup_path_lock`, so one buffer serves all CPUs.
static mut SCRATCH: [u64; HEAD_WORDS + CGROUP_PATH_BYTES / 8] =
    [0; HEAD_WORDS + CGROUP_PATH_BYTES / 8];

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn trident_mkdir(context: RawTracePointContext) -> i32 {
    let Some(key) = key_of(context.arg(0)) else { return 0 };
    let Ok(Some(owner)) = FREE_OWNERS.pop() else {
        maps::wake_collector(wakeup::NO_OWNER);
        return 0;
    };
    if TARGETS.insert(key, owner, u64::from(BPF_NOEXIST)).is_err() {
        let _ = FREE_OWNERS.push(owner, 0);
        maps::wake_collector(wakeup::NO_OWNER);
        return 0;
    }
    // SAFETY: the buffer has this many bytes after the event, and the helper takes any address.
    let length = unsafe {
        let path = (&raw mut SCRATCH[HEAD_WORDS]).cast();
        bpf_probe_read_kernel_str(path, CGROUP_PATH_BYTES as u32, context.arg::<u64>(1) as *const _)
    };
    send_event(key, owner, length.cast_unsigned().clamp(1, CGROUP_PATH_BYTES as u64));
    0
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
fn trident_rmdir(context: RawTracePointContext) -> i32 {
    // The cgroup's entry stays in `TARGETS`, for its tasks' last switches.
    if let Some(key) = key_of(context.arg(0))
        // SAFETY: an entry that is removed meanwhile stays readable, and the event names the key.
        && let Some(owner) = unsafe { TARGETS.get(key) }
    {
        send_event(key, *owner, 0);
    }
    0
}

/// `None` if the cgroup's hierarchy is not watched.
#[inline(always)]
fn key_of(address: u64) -> Option<u64> {
    let cgroup = Cgroup::at(address);
    let id = cgroup.hierarchy_id();
    unrolled!(HIERARCHY in [0, 1, 2, 3, 4] of MAX_HIERARCHIES => {
        if constant!(SETTINGS.hierarchies) == HIERARCHY as u32 {
            return None;
        }
        if constant!(SETTINGS.hierarchy_ids[HIERARCHY]) == id {
            return Some(cgroup_key(HIERARCHY, cgroup.id()));
        }
    });
    None
}

#[inline(always)]
fn send_event(key: u64, owner: Owner, path_length: u64) {
    // SAFETY: the buffer starts with space for the event, and the path follows.
    unsafe {
        let creator = bpf_get_current_uid_gid() as u32;
        let event = (&raw mut SCRATCH).cast::<CgroupEvent>();
        event.write(CgroupEvent { time_ns: kernel::monotonic_ns(), key, owner, creator });
        let (ring, size) =
            ((&raw const CGROUP_EVENTS).cast_mut(), size_of::<CgroupEvent>() as u64 + path_length);
        bpf_ringbuf_output(ring.cast(), event.cast(), size, BPF_RB_NO_WAKEUP.into());
    }
    maps::wake_collector(wakeup::CGROUP_EVENT);
}
