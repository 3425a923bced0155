//! The maps, which userspace knows by these names.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, PerfEventArray, RingBuf, Stack};
use trident_ebpf::{Cpu, NOBODY, Overflow, Owner, PIDS_PER_PAGE, Row, Slot, Tally, Wakeup, call};

use crate::constants::constant;
use crate::kernel;

#[unsafe(no_mangle)]
pub static CALLS: call::Tables = [[call::OTHER; call::NUMBERS]; 2];

// Userspace sets the size of every map that is declared with one entry, except `CPUS`.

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
/// Indexed by owner.
#[map]
static JOB_OVERFLOWS: Array<Overflow> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Maps the address of a `task_struct` to the number of its slot.
#[map]
pub static TASKS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_SLOTS: Stack<u32> = Stack::with_max_entries(1, 0);
/// The owner of each watched cgroup, by `cgroup_key`.
#[map]
pub static TARGETS: HashMap<u64, Owner> = HashMap::with_max_entries(1, 0);
#[map]
pub static FREE_OWNERS: Stack<Owner> = Stack::with_max_entries(1, 0);
#[map]
pub static CGROUP_EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);
/// The owner of each process id. The table cannot fill up, so no descendant is ever lost.
#[map]
static MEMBERS: Array<[u8; PIDS_PER_PAGE as usize]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static WAKEUPS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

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

/// Call this before a global function, which looks up this CPU's state for itself. It makes the
/// compiler store pending writes to `cpu`, and read it again afterwards.
#[inline(always)]
pub fn mark_shared(cpu: &mut Cpu) {
    // SAFETY: the instruction changes nothing. The kernel refuses an empty block's line
    // information.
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
    entry(
        ROWS.get_ptr_mut(slot * constant!(SETTINGS.rows_per_slot) + u32::from(cpu.counter_set.row)),
    )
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

/// If the ring is full, the collector is awake already.
#[inline(always)]
pub fn wake_collector(reason: u32) {
    wake_collector_for(reason, 0, NOBODY);
}

#[inline(always)]
pub fn wake_collector_for(reason: u32, tgid: u32, owner: Owner) {
    let time_ns = kernel::monotonic_ns();
    let _ = WAKEUPS.output::<Wakeup>(Wakeup { time_ns, reason, tgid, owner, padding: 0 }, 0);
}

/// Adds atomically to a total that several CPUs share. This is assembly because the compiler would
/// choose a fetching instruction, which kernels before 5.12 (on arm64, 5.18) lack.
#[inline(always)]
pub fn add(total: &mut u64, amount: u64) {
    // SAFETY: the instruction writes only to `total`.
    unsafe {
        core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) core::ptr::from_mut(total), in(reg) amount);
    }
}

/// Hides a value from the compiler, which would otherwise lose what the verifier knows of it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value) };
    value
}
