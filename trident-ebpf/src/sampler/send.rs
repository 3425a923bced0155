//! Puts a trace into the ring, with the pages of the stack that may hold its callers.
//!
//! Each page is copied through a buffer outside vmalloc space, where the ring, per-CPU maps and
//! interrupt stacks lie. Linux 5.19 to 6.3 take a lock to check a copy from user memory into
//! vmalloc space (`check_heap_object`), and hang if the interrupted code holds that lock.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::generated::{
    bpf_map_lookup_elem, bpf_probe_read_kernel, bpf_probe_read_user, bpf_ringbuf_reserve,
    bpf_ringbuf_submit,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use trident_ebpf::stacks::{PAGE, Page, Trace, USUAL_PAGES, WANTED_PAGES, Wanted, kind};

use crate::constants::constant;
use crate::kernel::{self, Task};
use crate::maps::{entry, opaque};

/// This ring wakes nobody. The collector reads it ten times a second, or when `TRACE_WAKEUPS` asks.
#[map]
static TRACES: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
static TRACE_WAKEUPS: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
static WANTED: HashMap<u32, Wanted> = HashMap::with_max_entries(1, 0);
/// Userspace turns this into an array of maps, with a one-page map for each CPU. A map that small
/// comes from `kmalloc`.
#[map]
static BUFFERS: Array<u32> = Array::with_max_entries(1, 0);

/// On x86-64 a function's saved registers can lie this far below the stack pointer.
const RED_ZONE: u64 = 128;
/// If a stack is too deep to copy whole, this many of the pages come from its top.
const OUTER_PAGES: u64 = 16;
/// A top that is further away belongs to another stack: the thread is running on a coroutine's
/// stack or a signal stack.
const MAX_DEPTH: u64 = 1 << 32;
const UNKNOWN_STACK_PAGES: u64 = 16;
const PROGRAM_COUNT: usize = 1024;

/// The address space that was last sampled, by the low bits of the process id.
static mut PROGRAMS: [u64; PROGRAM_COUNT] = [0; PROGRAM_COUNT];

/// The pages to copy: `inner` pages from `bottom` up, then pages from `top` down until there are
/// `usual`, and then those in `WANTED` until there are `count`.
#[repr(C)]
struct Extent {
    bottom: u64,
    top: u64,
    inner: u64,
    usual: u64,
    count: u64,
    tid: u64,
}

/// One for each kind of trace.
#[map]
static EXTENTS: PerCpuArray<Extent> = PerCpuArray::with_max_entries(3, 0);

/// Sends the scratch trace of this kind.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_trace(kind: u32) -> i32 {
    let Some(trace) = super::scratch_trace(kind) else { return 0 };
    let is_new = plan_pages(kind) != 0;
    if !copy(trace) {
        super::lose(trace.owner, &trace.weight);
    }
    // The collector must open a new process's files while that process is alive.
    if is_new || TRACES.query(BPF_RB_AVAIL_DATA.into()) > TRACES.query(BPF_RB_RING_SIZE.into()) / 4
    {
        let _ = TRACE_WAKEUPS.output::<u64>(0, 0);
    }
    0
}

/// Fills in the extent. Returns one if the process is new, or has called exec since last time.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn plan_pages(kind: u32) -> i32 {
    let (Some(trace), Some(extent)) =
        (super::scratch_trace(kind), entry(EXTENTS.get_ptr_mut(kind)))
    else {
        return 0;
    };
    if kind == kind::BLOCKED || trace.has_user_mode == 0 {
        extent.count = 0;
        return 0;
    }
    let task = Task::current();
    let memory = task.0.read::<u64>(constant!(OFFSETS.stacks.task_mm));
    *extent = find_extent(trace, task, memory);
    // SAFETY: an entry that is replaced meanwhile stays readable, and any address will do.
    extent.count += unsafe { WANTED.get(trace.tid) }.map_or(0, |wanted| wanted.count);
    // SAFETY: the index is in range, and a lost update costs only a wake-up.
    let before = unsafe { (&raw mut PROGRAMS[trace.pid as usize % PROGRAM_COUNT]).replace(memory) };
    (before != memory).into()
}

/// Zero for a page that is not to be copied.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn page_address(kind: u32, index: u64) -> u64 {
    let Some(extent) = entry(EXTENTS.get_ptr_mut(kind)) else { return 0 };
    if index >= extent.count {
        0
    } else if index < extent.inner {
        extent.bottom + index * PAGE
    } else if index < extent.usual {
        extent.top - (index - extent.inner) * PAGE
    } else {
        // SAFETY: as in `plan_pages`.
        let wanted = unsafe { WANTED.get(extent.tid as u32) };
        wanted
            .and_then(|wanted| wanted.pages.get(opaque(index - extent.usual) as usize))
            .map_or(0, |page| *page)
    }
}

/// The main thread's stack ends at `mm->start_stack`. The C library puts any other thread's control
/// block at the top of its stack.
#[inline(always)]
fn find_extent(trace: &Trace, task: Task<false>, memory: u64) -> Extent {
    let pointer = trace.registers[constant!(OFFSETS.stacks.stack_pointer) as usize % 32];
    let bottom = pointer.wrapping_sub(RED_ZONE) & !(PAGE - 1);
    let first: u64 =
        Task::<false>::at(memory as _).0.read(constant!(OFFSETS.stacks.mm_start_stack));
    let other: u64 = task.0.read(constant!(OFFSETS.stacks.task_thread_pointer));
    let depth = first.wrapping_sub(bottom).min(other.wrapping_sub(bottom));
    let pages = if depth > MAX_DEPTH { UNKNOWN_STACK_PAGES } else { depth / PAGE + 1 };
    let usual = pages.min(USUAL_PAGES as u64);
    let inner = if pages == usual { usual } else { usual - OUTER_PAGES };
    let top = bottom.wrapping_add(depth) & !(PAGE - 1);
    Extent { bottom, top, inner, usual, count: usual, tid: trace.tid.into() }
}

/// This CPU's buffer, or null. Two copies never overlap in time, because a wait's stack is copied
/// before its thread can be sampled.
#[inline(always)]
fn buffer() -> *mut c_void {
    // SAFETY: both maps are arrays, whose keys have four bytes.
    unsafe {
        let (cpu, first) = (kernel::cpu_number(), 0_u32);
        let inner =
            bpf_map_lookup_elem((&raw const BUFFERS).cast_mut().cast(), (&raw const cpu).cast());
        if inner.is_null() { inner } else { bpf_map_lookup_elem(inner, (&raw const first).cast()) }
    }
}

#[inline(always)]
fn copy(trace: &Trace) -> bool {
    let Some(&mut Extent { count, .. }) = entry(EXTENTS.get_ptr_mut(trace.kind)) else {
        return false;
    };
    let buffer = buffer();
    if buffer.is_null() {
        return false;
    }
    // The verifier follows each iteration separately, and so sees a constant size.
    let mut room = 1;
    while opaque(room) < (USUAL_PAGES + WANTED_PAGES) as u64 && opaque(room) < count {
        room = opaque(room * 2);
    }
    let size = size_of::<Trace>() as u64 + room * size_of::<Page>() as u64;
    // SAFETY: the map is a ring; all writes are within the size reserved, which is then submitted.
    unsafe {
        let item = bpf_ringbuf_reserve((&raw const TRACES).cast_mut().cast(), size, 0);
        if item.is_null() {
            return false;
        }
        bpf_probe_read_kernel(item, size_of::<Trace>() as u32, core::ptr::from_ref(trace).cast());
        let pages = item.cast::<Trace>().add(1).cast::<Page>();
        let mut index = 0;
        while index < room {
            let page = pages.add(index as usize);
            let address = page_address(trace.kind, index);
            // A page that was never touched cannot be read, but holds no caller either.
            let copied =
                address != 0 && bpf_probe_read_user(buffer, PAGE as u32, address as _) == 0;
            if copied {
                bpf_probe_read_kernel((&raw mut (*page).words).cast(), PAGE as u32, buffer);
            }
            (*page).address = if copied { address } else { 0 };
            index = opaque(index + 1);
        }
        bpf_ringbuf_submit(item, BPF_RB_NO_WAKEUP.into());
    }
    true
}
