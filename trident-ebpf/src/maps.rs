//! The maps, which userspace knows by these names.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::{Array, HashMap, PerCpuArray, PerfEventArray, RingBuf, Stack},
};
use trident_ebpf::{Bell, Cpu, NOBODY, Overflow, Owner, PIDS_PER_PAGE, Row, Slot, Tally, call};

use crate::constants::constant;

#[unsafe(no_mangle)]
pub static CALLS: call::Tables = [[call::OTHER; call::NUMBERS]; 2];

// Userspace sets the size of every map that is given one entry here, `CPUS` apart.

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static COUNTERS: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static ROWS: Array<Row> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static TALLIES: Array<Tally> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// By owner.
#[map]
static JOB_OVERFLOWS: Array<Overflow> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// A task's address to its slot.
#[map]
pub static TASKS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_SLOTS: Stack<u32> = Stack::with_max_entries(1, 0);
/// The keys of the watched cgroups.
#[map]
pub static TARGETS: HashMap<u64, Owner> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_OWNERS: Stack<Owner> = Stack::with_max_entries(1, 0);
#[map]
pub static NEWS: RingBuf = RingBuf::with_byte_size(1, 0);
/// The owner of each process id. It cannot fill up, so no descendant is ever lost.
#[map]
static MEMBERS: Array<[u8; PIDS_PER_PAGE as usize]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static BELLS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[inline(always)]
pub fn entry<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: array entries live as long as the program. Where two CPUs may write to one, they
    // use `add`.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn this_cpu() -> Option<&'static mut Cpu> {
    entry(CPUS.get_ptr_mut(0))
}

/// Call before a global function, which finds this CPU's state for itself: the compiler must take
/// it as shared.
#[inline(always)]
pub fn lend(cpu: &mut Cpu) {
    // SAFETY: it changes nothing. An empty block would leave line information that is refused.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) core::ptr::from_mut(cpu)) };
}

#[inline(always)]
pub fn slot(slot: u32) -> Option<&'static mut Slot> {
    entry(SLOTS.get_ptr_mut(slot))
}

#[inline(always)]
pub fn overflow(owner: Owner) -> Option<&'static mut Overflow> {
    entry(JOB_OVERFLOWS.get_ptr_mut(owner))
}

#[inline(always)]
pub fn row(slot: u32, cpu: &Cpu) -> Option<&'static mut Row> {
    entry(ROWS.get_ptr_mut(slot * constant!(SETTINGS.rows_per_slot) + u32::from(cpu.phase.row)))
}

#[inline(always)]
pub fn tally(slot: u32, column: u32) -> Option<&'static mut Tally> {
    entry(TALLIES.get_ptr_mut(slot * constant!(SETTINGS.tallies_per_slot) + column))
}

#[inline(always)]
pub fn member(pid: u32) -> Option<&'static mut u8> {
    entry(MEMBERS.get_ptr_mut(pid / PIDS_PER_PAGE))
        .map(|page| &mut page[(pid % PIDS_PER_PAGE) as usize])
}

/// Wakes the collector. A full ring means that it is awake already.
#[inline(always)]
pub fn ring(reason: u32) {
    ring_for(reason, 0, NOBODY);
}

#[inline(always)]
pub fn ring_for(reason: u32, tgid: u32, owner: Owner) {
    // SAFETY: the helper has no preconditions.
    let time_ns = unsafe { bpf_ktime_get_ns() };
    let _ = BELLS.output::<Bell>(Bell { time_ns, reason, tgid, owner, padding: 0 }, 0);
}

/// Adds to a total that several CPUs share. Written out, because the compiler would choose a
/// fetching instruction that kernels before 5.12 (arm64: 5.18) lack.
#[inline(always)]
pub fn add(total: &mut u64, amount: u64) {
    // SAFETY: it writes only to `total`.
    unsafe {
        core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) core::ptr::from_mut(total), in(reg) amount);
    }
}
