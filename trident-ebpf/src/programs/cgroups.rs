//! When a cgroup is made or removed, where jobs come and go.
//!
//! A job can be over before the collector has seen its name. So each new cgroup has an owner of its
//! own before any task can enter it (`cgroup_mkdir` fires before `kernfs_activate`), and the
//! collector decides afterwards whose its counts are.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP},
    helpers::{
        bpf_get_current_uid_gid, bpf_ktime_get_ns,
        generated::{bpf_probe_read_kernel_str, bpf_ringbuf_output},
    },
    macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use trident_ebpf::{MAX_HIERARCHIES, NEWS_PATH, News, Owner, bell, cgroup_key};

use crate::{
    constants::{constant, unrolled},
    kernel::Cgroup,
    maps::{self, FREE_OWNERS, NEWS, TARGETS},
};

const HEAD_WORDS: usize = size_of::<News>() / 8;

/// Both tracepoints fire under `trace_cgroup_path_lock`, so one draft serves all CPUs.
static mut DRAFT: [u64; HEAD_WORDS + NEWS_PATH / 8] = [0; HEAD_WORDS + NEWS_PATH / 8];

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn trident_made(context: RawTracePointContext) -> i32 {
    let Some(key) = key_of(context.arg(0)) else { return 0 };
    let Ok(Some(owner)) = FREE_OWNERS.pop() else {
        maps::ring(bell::NO_OWNER);
        return 0;
    };
    if TARGETS.insert(key, owner, u64::from(BPF_NOEXIST)).is_err() {
        let _ = FREE_OWNERS.push(owner, 0);
        maps::ring(bell::NO_OWNER);
        return 0;
    }
    // SAFETY: the draft has this room after its head, and the helper takes any address.
    let length = unsafe {
        let path = (&raw mut DRAFT[HEAD_WORDS]).cast();
        bpf_probe_read_kernel_str(path, NEWS_PATH as u32, context.arg::<u64>(1) as *const _)
    };
    tell(key, owner, length.cast_unsigned().clamp(1, NEWS_PATH as u64));
    0
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
fn trident_removed(context: RawTracePointContext) -> i32 {
    // Its entry stays, for the last switches of its tasks.
    if let Some(key) = key_of(context.arg(0))
        // SAFETY: an entry that is removed meanwhile stays readable, and the news names the key.
        && let Some(owner) = unsafe { TARGETS.get(key) }
    {
        tell(key, *owner, 0);
    }
    0
}

/// `None` if its hierarchy is not watched.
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
fn tell(key: u64, owner: Owner, path_length: u64) {
    // SAFETY: the draft starts with room for the head, and has the path after it.
    unsafe {
        let maker = bpf_get_current_uid_gid() as u32;
        let draft = (&raw mut DRAFT).cast::<News>();
        draft.write(News { time_ns: bpf_ktime_get_ns(), key, owner, maker });
        let (ring, size) = ((&raw const NEWS).cast_mut(), size_of::<News>() as u64 + path_length);
        bpf_ringbuf_output(ring.cast(), draft.cast(), size, BPF_RB_NO_WAKEUP.into());
    }
    maps::ring(bell::NEWS);
}
