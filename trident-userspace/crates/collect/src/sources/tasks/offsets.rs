//! Where the running kernel keeps the fields that the programs read, and which helpers it has.

use std::fs;

use anyhow::{Context, Result};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use trident_ebpf::stacks::StackOffsets;
use trident_ebpf::{MemoryOffsets, Offsets, WaitOffsets};
use trident_symbols::Registers;

use crate::host::btf::{Btf, Ids};
use crate::host::cgroup::{Hierarchy, Version};

pub const TOO_OLD: &str = "trident-bpf needs Linux 5.10 or later, or Enterprise Linux 8.5";

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const TYPES: &[&str] = &[
    "task_struct",
    "mm_struct",
    "cfs_rq",
    "rq",
    "css_set",
    "cgroup_subsys_state",
    "cgroup",
    "cgroup_root",
    "cred",
    "group_info",
    "signal_struct",
    "kernfs_node",
    "pid",
    "cgroup_subsys_id",
    "bio",
    "files_struct",
    "fdtable",
    "file",
    "inode",
    "super_block",
    "nameidata",
    "vfsmount",
    "socket",
    "sock",
    "eventpoll",
    "epitem",
    "pt_regs",
    "vm_fault",
    "vm_area_struct",
    "wait_page_queue",
    "page",
    "poll_table_entry",
    "poll_wqueues",
    "address_space",
    "percpu_counter",
    "bpf_iter_task()",
    "btf_trace_block_getrq",
    "btf_trace_sched_switch",
    "btf_trace_sched_process_fork",
    "btf_trace_sched_process_exit",
    "btf_trace_sched_prepare_exec",
];

/// What the programs must be told about the running kernel.
pub struct Kernel {
    pub offsets: Offsets,
    pub types: Ids,
    /// A program can ask for a task's registers, as it can from Linux 5.15 on.
    pub regs_helper: bool,
    /// Where a process is about to give up its memory, at an exit and at an exec.
    pub releases: [Hook; 2],
}

#[derive(Clone, Copy)]
pub enum Hook {
    Tracepoint(&'static str),
    Function(&'static str),
}

/// Whether a program can learn how long a counter ran. Some kernels refuse that helper.
pub fn reads_are_timed() -> bool {
    has_helper(BpfHelper::BPF_FUNC_perf_event_read_value)
}

fn has_helper(helper: BpfHelper) -> bool {
    is_helper_supported(ProgramType::RawTracePoint, helper).unwrap_or(false)
}

/// `hierarchies` are those of the watched cgroups.
pub fn find(hierarchies: &[Hierarchy], samples_stacks: bool) -> Result<Kernel> {
    let regs_helper = has_helper(BpfHelper::BPF_FUNC_task_pt_regs);
    let describe = |btf: Btf| {
        let mut offsets = look_up(&btf, hierarchies)?;
        offsets.waits = wait_offsets(&btf, regs_helper).unwrap_or(offsets.waits);
        offsets.memory = memory_offsets(&btf).unwrap_or(offsets.memory);
        if samples_stacks {
            offsets.stacks =
                stack_offsets(&btf, &offsets).context("it lacks what --stacks needs")?;
        }
        Ok(Kernel { offsets, regs_helper, releases: releases(&btf), types: btf.into_ids() })
    };
    let data = fs::read(BTF_PATH).with_context(|| {
        format!(
            "this kernel does not describe its types in {BTF_PATH}; use one built with CONFIG_DEBUG_INFO_BTF=y, \
             as the major distributions' are, and in a container mount /sys"
        )
    })?;
    Btf::parse(&data.into(), TYPES).and_then(describe).with_context(|| {
        format!(
            "cannot use the kernel's BTF in {BTF_PATH}; {TOO_OLD}, with CONFIG_DEBUG_INFO_BTF=y"
        )
    })
}

fn look_up(btf: &Btf, hierarchies: &[Hierarchy]) -> Result<Offsets> {
    let bits = |path: &str| btf.bit_offset(path).with_context(|| format!("it has no field {path}"));
    let field = |path: &str| bits(path).map(|bits| bits / 8);
    let iowait = bits("task_struct.in_iowait")?;
    let mut offsets = Offsets {
        task_state: field("task_struct.__state").or_else(|_| field("task_struct.state"))?,
        task_pid: field("task_struct.pid")?,
        task_tgid: field("task_struct.tgid")?,
        task_comm: field("task_struct.comm")?,
        task_leader: field("task_struct.group_leader")?,
        task_start_time: field("task_struct.start_time")?,
        task_thread_pid: field("task_struct.thread_pid")?,
        task_runtime: field("task_struct.se.sum_exec_runtime")?,
        task_slice_start: field("task_struct.se.prev_sum_exec_runtime")?,
        task_switches: [field("task_struct.nvcsw")?, field("task_struct.nivcsw")?],
        task_faults: [field("task_struct.min_flt")?, field("task_struct.maj_flt")?],
        task_migrations: field("task_struct.se.nr_migrations")?,
        task_iowait: iowait / 8,
        task_iowait_mask: 1 << (iowait % 8),
        task_totals: [
            "ioac.rchar",
            "ioac.wchar",
            "ioac.syscr",
            "ioac.syscw",
            "ioac.read_bytes",
            "ioac.write_bytes",
            "maj_flt",
            "min_flt",
        ]
        .map(|name| field(&format!("task_struct.{name}")).unwrap_or(0)),
        // The first parameter is the tracepoint's private data.
        request_bio: if btf.parameters("btf_trace_block_getrq") > Some(2) { 8 } else { 0 },
        bio_operation: field("bio.bi_opf").unwrap_or(0),
        pid_level: field("pid.level")?,
        pid_numbers: field("pid.numbers")?,
        ..bytemuck::Zeroable::zeroed()
    };

    if let [Ok(signal), Ok(oom_mm)] = ["task_struct.signal", "signal_struct.oom_mm"].map(field) {
        (offsets.task_signal, offsets.signal_oom_mm) = (signal, oom_mm);
    }
    let run_queue = [
        "task_struct.sched_info.run_delay",
        "task_struct.sched_info.last_queued",
        "task_struct.se.cfs_rq",
        "cfs_rq.rq",
        "rq.clock",
        "rq.clock_task",
        "task_struct.se.exec_start",
    ];
    if let [Ok(delay), Ok(queued), Ok(cfs_rq), Ok(rq), Ok(clock), Ok(task_clock), Ok(started)] =
        run_queue.map(field)
    {
        (offsets.task_run_delay, offsets.task_last_queued) = (delay, queued);
        (offsets.task_cfs_rq, offsets.cfs_rq_rq, offsets.rq_clock) = (cfs_rq, rq, clock);
        (offsets.rq_task_clock, offsets.task_accounted_at) = (task_clock, started);
    }

    offsets.task_cred = field("task_struct.real_cred")?;
    offsets.cred_uid = field("cred.uid")?;
    if hierarchies.is_empty() {
        return Ok(offsets);
    }
    offsets.task_parent = field("task_struct.real_parent")?;
    offsets.task_cgroups = field("task_struct.cgroups")?;
    for (offset, hierarchy) in offsets.css_set_cgroup.iter_mut().zip(hierarchies) {
        *offset = if let Version::V1(controller) = hierarchy.version {
            let id = format!("{}_cgrp_id", if controller == "blkio" { "io" } else { controller });
            let index = btf.enumerator("cgroup_subsys_id", &id);
            field("css_set.subsys")? + 8 * index.with_context(|| format!("it has no {id}"))?
        } else {
            field("css_set.dfl_cgrp")?
        };
    }
    offsets.cgroup_root = field("cgroup.root")?;
    offsets.root_id = field("cgroup_root.hierarchy_id")?;
    offsets.css_cgroup = field("cgroup_subsys_state.cgroup")?;
    offsets.cgroup_node = field("cgroup.kn")?;
    offsets.cgroup_level = field("cgroup.level")?;
    offsets.node_id = field("kernfs_node.id")?;
    match field("cgroup.ancestors") {
        Ok(ancestors) => offsets.cgroup_ancestors = ancestors,
        Err(_) => offsets.cgroup_ancestor_ids = field("cgroup.ancestor_ids")?,
    }
    Ok(offsets)
}

fn releases(btf: &Btf) -> [Hook; 2] {
    [
        // The tracepoint gained its second argument when it was moved before `exit_mm`.
        match btf.parameters("btf_trace_sched_process_exit") {
            Some(3..) => Hook::Tracepoint("sched_process_exit"),
            _ => Hook::Function("exit_mm_release"),
        },
        match btf.parameters("btf_trace_sched_prepare_exec") {
            Some(_) => Hook::Tracepoint("sched_prepare_exec"),
            None => Hook::Function("exec_mm_release"),
        },
    ]
}

fn memory_offsets(btf: &Btf) -> Option<MemoryOffsets> {
    let field = |path: &str| btf.bit_offset(path).map(|bits| bits / 8);
    // Linux 6.2 turned this array of longs into an array of per-CPU counters.
    let (first, step) = match field("mm_struct.rss_stat.count") {
        Some(first) => (first, 8),
        None => (
            field("mm_struct.rss_stat")? + field("percpu_counter.count")?,
            btf.size("percpu_counter")?,
        ),
    };
    Some(MemoryOffsets {
        task_memory: field("task_struct.mm")?,
        task_flags: field("task_struct.flags")?,
        task_vfork_done: field("task_struct.vfork_done")?,
        task_signal: field("task_struct.signal")?,
        signal_live: field("signal_struct.live")?,
        mm_high_water: field("mm_struct.hiwater_rss")?,
        // `MM_FILEPAGES`, `MM_ANONPAGES` and `MM_SHMEMPAGES`.
        mm_file_pages: first,
        mm_anonymous_pages: first + step,
        mm_shared_pages: first + 3 * step,
    })
}

fn stack_offsets(btf: &Btf, offsets: &Offsets) -> Option<StackOffsets> {
    let field = |path: &str| btf.bit_offset(path).map(|bits| bits / 8);
    let pointer = if cfg!(target_arch = "aarch64") { "uw.tp_value" } else { "fsbase" };
    let found = StackOffsets {
        task_mm: field("task_struct.mm")?,
        mm_start_stack: field("mm_struct.start_stack")?,
        task_thread_pointer: field(&format!("task_struct.thread.{pointer}"))?,
        cred_groups: field("cred.group_info")?,
        groups_count: field("group_info.ngroups")?,
        groups_ids: field("group_info.gid")?,
        stack_pointer: Registers::STACK_WORD.try_into().ok()?,
    };
    // A thread's user registers are found through its kernel stack.
    (offsets.waits.task_stack != 0).then_some(found)
}

/// `THREAD_SIZE`, which BTF does not hold, on the kernels that lack `bpf_task_pt_regs`.
fn kernel_stack_size(btf: &Btf) -> u32 {
    let has = |field| btf.bit_offset(field).is_some();
    let size = if has("task_struct.kasan_depth") { 32 << 10 } else { 16 << 10 };
    // A mapped stack is at least a page, which on Enterprise Linux 8 for arm64 has 64 KiB.
    let page = u32::try_from(rustix::param::page_size()).unwrap_or(0);
    if has("task_struct.stack_vm_area") { size.max(page) } else { size }
}

fn wait_offsets(btf: &Btf, regs_helper: bool) -> Option<WaitOffsets> {
    let field = |path: &str| btf.bit_offset(path).map(|bits| bits / 8);
    // On arm64 `x0` holds the result by now, and the other arguments start the struct.
    let (regs_call, regs_arguments) = if cfg!(target_arch = "aarch64") {
        (field("pt_regs.syscallno")?, [field("pt_regs.orig_x0")?, 8, 16])
    } else {
        (
            field("pt_regs.orig_ax")?,
            [field("pt_regs.di")?, field("pt_regs.si")?, field("pt_regs.dx")?],
        )
    };
    // `TIF_32BIT`, and `TS_COMPAT`, which is set in a 64-bit program's `int 0x80` too.
    let (task_compat, compat_mask, compat_arguments) = if cfg!(target_arch = "aarch64") {
        (field("task_struct.thread_info.flags")?, 1 << 22, regs_arguments)
    } else {
        let arguments = [field("pt_regs.bx")?, field("pt_regs.cx")?, field("pt_regs.dx")?];
        (field("task_struct.thread_info.status")?, 2, arguments)
    };
    // If one of these fields is missing, nothing on a kernel stack is recognised as its struct.
    let on_stack = |path: &str| field(path).unwrap_or(0);
    // This follows the kernel's `task_pt_regs`.
    let stack_regs = kernel_stack_size(btf).checked_sub(btf.size("pt_regs")?);
    Some(WaitOffsets {
        task_files: field("task_struct.files")?,
        task_nameidata: field("task_struct.nameidata")?,
        task_stack: field("task_struct.stack")?,
        task_memory: field("task_struct.mm")?,
        task_jobctl: field("task_struct.jobctl")?,
        task_compat,
        compat_mask,
        compat_arguments,
        stack_regs: if regs_helper { 0 } else { stack_regs? },
        regs_call,
        regs_arguments,
        files_table: field("files_struct.fdt")?,
        table_size: field("fdtable.max_fds")?,
        table_files: field("fdtable.fd")?,
        file_inode: field("file.f_inode")?,
        file_private: field("file.private_data")?,
        inode_mode: field("inode.i_mode")?,
        inode_super: field("inode.i_sb")?,
        super_magic: field("super_block.s_magic")?,
        nameidata_mount: field("nameidata.path.mnt")?,
        mount_super: field("vfsmount.mnt_sb")?,
        socket_sock: field("socket.sk")?,
        sock_family: field("sock.__sk_common.skc_family")?,
        sock_state: field("sock.__sk_common.skc_state")?,
        epoll_file: field("eventpoll.file")?,
        epoll_root: field("eventpoll.rbr.rb_root.rb_node")?,
        epitem_file: field("epitem.ffd.file")?,
        fault_area: on_stack("vm_fault.vma"),
        fault_address: on_stack("vm_fault.address"),
        area_memory: on_stack("vm_area_struct.vm_mm"),
        area_start: on_stack("vm_area_struct.vm_start"),
        area_end: on_stack("vm_area_struct.vm_end"),
        area_file: on_stack("vm_area_struct.vm_file"),
        waiter_page: field("wait_page_queue.folio").unwrap_or(on_stack("wait_page_queue.page")),
        waiter_task: on_stack("wait_page_queue.wait.private"),
        waiter_entry: on_stack("wait_page_queue.wait.entry"),
        page_mapping: on_stack("page.mapping"),
        mapping_inode: on_stack("address_space.host"),
        polled_file: on_stack("poll_table_entry.filp"),
        polled_queues: on_stack("poll_table_entry.wait.private"),
        polled_entry: on_stack("poll_table_entry.wait.entry"),
        queues_task: on_stack("poll_wqueues.polling_task"),
    })
}
