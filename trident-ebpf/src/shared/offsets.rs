//! The offsets of the kernel's fields, which userspace finds and the programs use.

use bytemuck::{Pod, Zeroable};

use super::{MAX_HIERARCHIES, TASK_TOTALS, stacks};

/// Offsets in bytes, from the running kernel's BTF. Where a comment allows it, zero means that the
/// kernel lacks the field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_state: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_cred: u32,
    /// The offset of the real user id, which the real group id follows.
    pub cred_uid: u32,
    pub task_start_time: u32,
    pub task_thread_pid: u32,
    pub task_runtime: u32,
    pub task_slice_start: u32,
    pub task_migrations: u32,
    pub task_switches: [u32; 2],
    pub task_faults: [u32; 2],
    /// The byte that holds the `in_iowait` bit, and the bit.
    pub task_iowait: u32,
    pub task_iowait_mask: u32,
    /// These seven are zero unless the kernel has them all (`SCHED_INFO`, `FAIR_GROUP_SCHED`).
    pub task_run_delay: u32,
    pub task_last_queued: u32,
    pub task_cfs_rq: u32,
    pub cfs_rq_rq: u32,
    pub rq_clock: u32,
    pub rq_task_clock: u32,
    pub task_accounted_at: u32,
    pub task_cgroups: u32,
    /// For each hierarchy `dfl_cgrp`, or on cgroup v1 its controller's entry of `subsys`.
    pub css_set_cgroup: [u32; MAX_HIERARCHIES],
    pub css_cgroup: u32,
    pub cgroup_node: u32,
    pub cgroup_level: u32,
    pub cgroup_root: u32,
    pub root_id: u32,
    /// One of these is zero: Linux 6.1 replaced the ids by pointers.
    pub cgroup_ancestors: u32,
    pub cgroup_ancestor_ids: u32,
    pub node_id: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    /// Each is zero if the kernel does not keep that total.
    pub task_totals: [u32; TASK_TOTALS],
    /// The `bio` among the arguments of `block_getrq`, where the queue came first before Linux
    /// 5.11.
    pub request_bio: u32,
    pub bio_operation: u32,
    /// Both zero if the kernel lacks either.
    pub task_signal: u32,
    pub signal_oom_mm: u32,
    /// Each of these groups is all zero if the kernel lacks any of its fields.
    pub waits: WaitOffsets,
    pub memory: MemoryOffsets,
    pub stacks: stacks::StackOffsets,
}

/// The offsets that lead from a task to its current system call, and to that call's file.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitOffsets {
    pub task_files: u32,
    pub task_nameidata: u32,
    pub task_stack: u32,
    pub task_memory: u32,
    pub task_jobctl: u32,
    /// The word that marks a 32-bit system call, and the bit in it.
    pub task_compat: u32,
    pub compat_mask: u32,
    pub compat_arguments: [u32; 3],
    /// From the base of the kernel stack to the user's registers, where `bpf_task_pt_regs` is
    /// missing.
    pub stack_regs: u32,
    pub regs_call: u32,
    pub regs_arguments: [u32; 3],
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_private: u32,
    pub inode_mode: u32,
    pub inode_super: u32,
    pub super_magic: u32,
    pub nameidata_mount: u32,
    pub mount_super: u32,
    pub socket_sock: u32,
    pub sock_family: u32,
    pub sock_state: u32,
    pub epoll_root: u32,
    pub epoll_file: u32,
    pub epitem_file: u32,
    pub fault_area: u32,
    pub fault_address: u32,
    pub area_memory: u32,
    pub area_start: u32,
    pub area_end: u32,
    pub area_file: u32,
    /// In a `wait_page_queue`.
    pub waiter_page: u32,
    pub waiter_task: u32,
    pub waiter_entry: u32,
    pub page_mapping: u32,
    pub mapping_inode: u32,
    /// In a `poll_table_entry`, and in the `poll_wqueues` that it points to.
    pub polled_file: u32,
    pub polled_queues: u32,
    pub polled_entry: u32,
    pub queues_task: u32,
}

/// The offsets that lead from a task to the size of its memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemoryOffsets {
    pub task_memory: u32,
    pub task_flags: u32,
    pub task_vfork_done: u32,
    pub task_signal: u32,
    pub signal_live: u32,
    pub mm_high_water: u32,
    pub mm_file_pages: u32,
    pub mm_anonymous_pages: u32,
    pub mm_shared_pages: u32,
}
