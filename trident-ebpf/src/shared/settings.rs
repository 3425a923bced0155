//! The constants that userspace writes into the programs before it loads them.

use bytemuck::{Pod, Zeroable};

use super::{MAX_HIERARCHIES, Offsets, Owner};

/// Fixed at load time. The verifier drops the branches that these rule out.
///
/// In the object, an instruction that moves [`VALUE_MARK`] + n into a register stands for the nth
/// word here, and a load at the offset [`FIELD_MARK`] + n for one at the offset that it holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Constants {
    pub settings: Settings,
    pub offsets: Offsets,
}

/// No other operand is in the range of either.
pub const VALUE_MARK: usize = 0x5EED_0000;
pub const FIELD_MARK: usize = 0x7800;

/// What this run is to do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub scope: u32,
    /// The owner of the tasks that the scope gives none, the idle ones apart.
    pub default_owner: Owner,
    /// How many hierarchies are watched, and the kernel's id of each: 0 is that of cgroup v2.
    pub hierarchies: u32,
    pub hierarchy_ids: [u32; MAX_HIERARCHIES],
    /// Non-zero: only cgroups of v2 are watched, and not its root, which takes the shortest path.
    pub one_hierarchy: u32,
    /// Non-zero: jobs come and go, so each new cgroup is given an owner.
    pub discovers: u32,
    /// Non-zero: read the counters at every switch of a watched task, in a storm too.
    pub exact: u32,
    /// A slice of a storm is sampled if a random word is below this.
    pub sampled_below: u32,
    /// Non-zero: the kernel offers `bpf_perf_event_read_value`.
    pub timed_reads: u32,
    /// Non-zero: the collector is not in the first pid namespace.
    pub nested_pids: u32,
    /// The size of each set of counters, in the phase where it is largest.
    pub most_counters: [u32; 3],
    /// Entries of `COUNTERS` for each CPU.
    pub counters_per_cpu: u32,
    pub rows_per_slot: u32,
    pub tallies_per_slot: u32,
    /// Non-zero: the first software counter is `page-faults`.
    pub faults_first: u32,
    /// Non-zero: the kernel offers `bpf_task_pt_regs`.
    pub regs_helper: u32,
    /// The collector is woken each time that this many slots have been taken.
    pub slots_per_bell: u32,
    /// The threads' slots if several jobs share them, and otherwise zero.
    pub shared_slots: u32,
    /// With `--stacks`: one wait is sampled for so much waiting. Otherwise zero.
    pub wait_period_ns: u32,
    /// Non-zero: another program reads the counters too, and needs [`Cpu::read_at`].
    pub shares_counters: u32,
}

/// How a task's owner is found: the values of [`Settings::scope`].
pub mod scope {
    /// The nearest of its cgroup's ancestors in `TARGETS`, in the first hierarchy that has one.
    pub const CGROUPS: u32 = 0;
    /// The processes marked in `MEMBERS`, which passes to children.
    pub const PROCESSES: u32 = 1;
    /// None: every task has the [`Settings::default_owner`](super::Settings::default_owner).
    pub const NODE: u32 = 2;
}
