//! The constants that userspace writes into the programs before it loads them.

use bytemuck::{Pod, Zeroable};

use super::{MAX_HIERARCHIES, Offsets, Owner};

/// The verifier removes the branches that these values rule out.
///
/// In the object, an instruction that moves [`VALUE_MARK`] + n into a register is patched to move
/// the nth word of this struct. A load at the offset [`FIELD_MARK`] + n is patched to use the nth
/// word as its offset.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Constants {
    pub settings: Settings,
    pub offsets: Offsets,
}

/// No real operand in the object lies in the range of either mark.
pub const VALUE_MARK: usize = 0x5EED_0000;
pub const FIELD_MARK: usize = 0x7800;

/// The options of this run, and the features of this kernel. A flag is on if it is non-zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub scope: u32,
    /// The owner of the tasks to which the scope gives none, except the idle tasks.
    pub default_owner: Owner,
    /// How many hierarchies are watched, and the kernel's id of each: 0 is that of cgroup v2.
    pub hierarchies: u32,
    pub hierarchy_ids: [u32; MAX_HIERARCHIES],
    /// Only cgroup v2 is watched, and not its root. A switch can then take the shortest path.
    pub one_hierarchy: u32,
    /// Jobs are discovered as they start (`--jobs`), so each new cgroup is given an owner.
    pub discovers: u32,
    /// The counters are read at every switch of a watched task, even in a storm.
    pub exact: u32,
    /// A slice of a storm is sampled if a random word is below this.
    pub sampled_below: u32,
    /// The kernel offers `bpf_perf_event_read_value`.
    pub timed_reads: u32,
    /// The collector is not in the initial pid namespace.
    pub nested_pids: u32,
    /// The size of each group of counters, in the counter set where it is largest.
    pub max_counters: [u32; 3],
    /// Entries of `COUNTERS` for each CPU.
    pub counters_per_cpu: u32,
    pub rows_per_slot: u32,
    pub tallies_per_slot: u32,
    /// The first software counter is `page-faults`.
    pub faults_first: u32,
    /// The kernel offers `bpf_task_pt_regs`.
    pub regs_helper: u32,
    /// The collector is woken each time that this many slots have been taken.
    pub slots_per_wakeup: u32,
    /// The number of slots for threads if several jobs share them, and otherwise zero.
    pub shared_slots: u32,
    /// With `--stacks`, one wait is sampled for each such amount of waiting. Otherwise zero.
    pub wait_period_ns: u32,
    /// Another program reads the counters too, and needs [`Cpu::read_at`](super::Cpu::read_at).
    pub shares_counters: u32,
}

/// How a task's owner is found: the values of [`Settings::scope`].
pub mod scope {
    /// The owner is that of the nearest ancestor of the task's cgroup that is in `TARGETS`, in the
    /// first hierarchy that has one.
    pub const CGROUPS: u32 = 0;
    /// The owner is the process's entry in `MEMBERS`, which children inherit.
    pub const PROCESSES: u32 = 1;
    /// Every task has the [`Settings::default_owner`](super::Settings::default_owner).
    pub const NODE: u32 = 2;
}
